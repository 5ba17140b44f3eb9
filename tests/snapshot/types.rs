//! Which keys and values a snapshot can hold, and which changes of type it notices.

use std::collections::HashMap;
use std::fmt::Debug;
use std::ops::Not;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use transom::{Dedup, SnapshotError, TtlMap, Window, WindowMap};

use crate::common::secs;

/// Saves `value` and restores it as a `B`.
pub fn convert<A, B>(value: A) -> Result<B, SnapshotError>
where
    A: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
    B: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
{
    let (window, mut bytes) = (Window::builder().max_len(1).build()?, Vec::new());
    window.insert(value);
    window.save(&mut bytes)?;
    let view = Window::<B>::builder()
        .max_len(1)
        .restore(&bytes[..])?
        .read();
    Ok(view.newest().unwrap().1.clone())
}

fn is_wrong<T>(result: Result<T, SnapshotError>) -> bool {
    matches!(result, Err(SnapshotError::WrongTypes))
}

#[test]
fn types_that_would_misread_the_bytes_are_refused() {
    assert!(is_wrong(convert::<u64, i64>(6)));
    assert!(is_wrong(convert::<u64, String>(0)));
    assert!(is_wrong(convert::<u64, u32>(1 << 40)));
    assert!(is_wrong(convert::<u64, ()>(1)));
    assert!(is_wrong(convert::<f64, [u8; 8]>(1.5)));
    assert!(is_wrong(convert::<String, Vec<u8>>("text".into())));
    assert!(is_wrong(convert::<(u64, i64), (i64, u64)>((2, 2))));
    assert!(is_wrong(convert::<Vec<u32>, Vec<i32>>(vec![1, 2])));

    let map = WindowMap::<u64, u64>::builder().max_len(1).build().unwrap();
    map.insert(&1, 1);
    let bytes = saved!(map);
    assert!(is_wrong(
        WindowMap::<i64, u64>::builder()
            .max_len(1)
            .restore(&bytes[..])
    ));
    assert!(is_wrong(
        WindowMap::<u64, i64>::builder()
            .max_len(1)
            .restore(&bytes[..])
    ));
}

#[test]
fn an_enum_that_would_come_back_as_another_variant_is_not_saved() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Role {
        Nobody,
        #[serde(skip)]
        #[allow(dead_code)]
        Unknown,
        Guest,
        User,
        Group(u8),
        Team {
            id: u8,
        },
        Owner(u8),
    }
    let is_refused = |error| matches!(error, SnapshotError::Unserializable(why) if why.contains("skipped variant"));
    for role in [Role::Guest, Role::Group(1), Role::Team { id: 1 }] {
        assert!(is_refused(convert::<_, Role>(role.clone()).unwrap_err()));
        let nested = HashMap::from([(1, Some(Role::Nobody)), (2, Some(role))]);
        assert!(is_refused(convert::<_, ()>(nested).unwrap_err()));
    }
    assert_eq!(convert::<_, Role>(Role::Nobody).unwrap(), Role::Nobody);

    #[derive(Clone, Debug, Serialize, Deserialize)]
    enum Nested {
        #[serde(skip)]
        #[allow(dead_code)]
        Unknown,
        Guest(Result<(), ()>),
        Admin(u32),
    }
    assert!(is_refused(
        convert::<_, Nested>(Nested::Guest(Err(()))).unwrap_err()
    ));
}

#[test]
fn a_value_that_changes_its_variant_during_the_save_is_saved() {
    /// As if another thread changed it after each look.
    #[derive(Clone, Deserialize)]
    #[serde(from = "Result<(), ()>")]
    struct Restless(Option<Arc<AtomicBool>>, Result<(), ()>);

    impl From<Result<(), ()>> for Restless {
        fn from(state: Result<(), ()>) -> Self {
            Self(None, state)
        }
    }

    impl Serialize for Restless {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let has_changed = self
                .0
                .as_ref()
                .is_some_and(|it| it.fetch_not(Ordering::Relaxed));
            if has_changed { Err(()) } else { self.1 }.serialize(serializer)
        }
    }
    let restless = Restless(Some(Arc::default()), Ok(()));
    assert_eq!(convert::<_, Result<(), ()>>(restless).unwrap(), Ok(()));
}

#[test]
fn a_type_may_be_renamed_wrapped_or_widened() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Payment {
        cents: u64,
        note: Box<str>,
    }
    let payment = Payment {
        cents: 250,
        note: "tea".into(),
    };
    assert_eq!(
        convert::<(u32, String), Payment>((250, "tea".into())).unwrap(),
        payment
    );
    assert_eq!(convert::<(), ()>(()).ok(), Some(()));
}

#[test]
fn a_map_may_come_back_in_another_order() {
    let mixed = |n: u32| {
        (
            n,
            if n.is_multiple_of(2) {
                Ok(-1)
            } else {
                Err(n.to_string())
            },
        )
    };
    let value: HashMap<u32, Result<i64, String>> = (0..50).map(mixed).collect();
    assert_eq!(convert::<_, HashMap<_, _>>(value.clone()).unwrap(), value);
}

#[test]
fn shared_text_works_as_a_key() {
    let builder = || Dedup::<Arc<str>>::builder(secs(60));
    let dedup = builder().build().unwrap();
    dedup.insert("order-17").unwrap();
    assert!(
        builder()
            .restore(&saved!(dedup)[..])
            .unwrap()
            .contains("order-17")
    );
}

#[test]
fn save_refuses_a_value_that_would_not_come_back() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<u8>,
    }
    let is_refused = |result| matches!(result, Err(SnapshotError::Unserializable(_)));
    let window = Window::builder().max_len(9_999).build().unwrap();
    (0..500).for_each(|_| window.insert(Sparse { note: Some(1) }));
    window.save(Vec::new()).unwrap();
    window.insert(Sparse { note: None });
    assert!(is_refused(window.save(Vec::new())));
    assert!(is_refused(convert::<_, ()>(serde_json::json!({ "a": 1 }))));
    // It has no serialized form.
    assert!(is_refused(convert::<_, ()>(
        std::time::UNIX_EPOCH - secs(1)
    )));
}

#[test]
fn save_refuses_a_skipped_field_even_if_the_rest_would_be_read_in_its_place() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct User {
        #[serde(skip_serializing_if = "Not::not")]
        admin: bool,
        team: Option<u8>,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Pair(#[serde(skip_serializing_if = "Not::not")] bool, Option<u8>);
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Event {
        Named {
            #[serde(skip_serializing_if = "Not::not")]
            admin: bool,
            team: Option<u8>,
        },
        Numbered(#[serde(skip_serializing_if = "Not::not")] bool, Option<u8>),
    }

    fn check<T>(name: &str, with_admin: impl Fn(bool) -> T)
    where
        T: Serialize + DeserializeOwned + Clone + Debug + PartialEq + Send + Sync + 'static,
    {
        assert_eq!(convert::<_, T>(with_admin(true)).unwrap(), with_admin(true));
        match convert::<_, T>(with_admin(false)) {
            Err(SnapshotError::Unserializable(why)) => assert!(why.contains(name), "{why}"),
            other => panic!("{other:?}"),
        }
    }
    let team = Some(0);
    check("`admin`", |admin| User { admin, team });
    check("`admin`", |admin| vec![Event::Named { admin, team }]);
    check("`Pair`", |admin| Pair(admin, team));
    check("`Numbered`", |admin| Event::Numbered(admin, team));

    #[derive(Clone, Debug, Serialize, Deserialize)]
    #[allow(dead_code)]
    struct NeverWritten(#[serde(skip_serializing)] u8, u64);
    let saved = convert::<_, (u8, u64)>(NeverWritten(0, 300));
    assert!(matches!(saved, Err(SnapshotError::Unserializable(_))));
}

#[test]
fn the_largest_record_that_saves_also_restores() {
    let builder = || {
        TtlMap::<u8, String>::builder()
            .max_len(9)
            .clock(crate::clock_at(0))
    };
    // The key, the text's length, a time of zero and four that never come.
    let largest = (16 << 20) - (1 + 4 + 1 + 4 * 10);
    let map = builder().build().unwrap();
    (0..4).for_each(|key| map.insert(key, "small".into()));
    map.insert(4, "x".repeat(largest));
    let restored = builder().restore(&saved!(map)[..]).unwrap();
    assert_eq!(
        (restored.len(), restored.get_with(&4, String::len)),
        (5, Some(largest))
    );

    map.insert(4, "x".repeat(largest + 1));
    assert!(matches!(
        map.save(Vec::new()),
        Err(SnapshotError::RecordTooLarge { .. })
    ));
}

#[test]
fn one_key_may_hold_more_than_a_record() {
    let builder = || WindowMap::<u8, (u32, String)>::builder().max_len(100_000);
    let map = builder().build().unwrap();
    (0..100_000).for_each(|n| _ = map.insert(&1, (n, "x".repeat(170))));
    let bytes = saved!(map);
    assert!(bytes.len() > 16 << 20);
    assert!(
        builder()
            .restore(&bytes[..])
            .unwrap()
            .read(&1)
            .iter()
            .eq(map.read(&1).iter())
    );
}

#[test]
fn tuples_of_one_name_may_differ_in_length() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Point(u8, u8);
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Event {
        Move(u8, u8),
    }
    mod space {
        use super::*;

        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub struct Point(pub u8, pub u8, pub u8);
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub enum Event {
            Move(u8, u8, u8),
        }
    }
    let points = (Point(1, 2), space::Point(3, 4, 5));
    assert_eq!(convert(points.clone()).ok(), Some(points));
    let events = (Event::Move(1, 2), space::Event::Move(3, 4, 5));
    assert_eq!(convert(events.clone()).ok(), Some(events));
}

#[test]
fn save_refuses_a_variant_that_would_be_read_as_the_catch_all() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Plan {
        Free,
        #[serde(skip)]
        #[allow(dead_code)]
        Trial,
        Paid,
        #[serde(other)]
        Unknown,
    }
    let saved = convert::<_, Plan>(Plan::Paid);
    assert!(
        matches!(saved, Err(SnapshotError::Unserializable(why)) if why.contains("skipped variant"))
    );
    for plan in [Plan::Free, Plan::Unknown] {
        assert_eq!(convert::<_, Plan>(plan.clone()).unwrap(), plan);
    }
}

#[test]
fn save_refuses_a_field_that_would_be_read_as_another() {
    #[derive(Clone, Serialize, Deserialize)]
    #[allow(dead_code)]
    struct Login {
        #[serde(skip_serializing)]
        password: String,
        #[serde(skip_deserializing)]
        display: String,
    }
    let window = Window::builder().max_len(9).build().unwrap();
    // The first record does not show it.
    for display in ["", "Ada"] {
        let (password, display) = ("secret".into(), display.into());
        window.insert(Login { password, display });
    }
    let saved = window.save(Vec::new());
    assert!(matches!(saved, Err(SnapshotError::Unserializable(why)) if why.contains("`password`")));
}

#[test]
fn save_refuses_fields_that_would_be_read_one_place_along() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    #[allow(dead_code)]
    struct Counts {
        #[serde(skip_serializing)]
        hidden: u8,
        kept: u8,
        #[serde(skip_deserializing)]
        derived: u8,
    }
    // It is read as `kept: 5`, which writes the same bytes in another order.
    let saved = convert::<_, Counts>(Counts {
        hidden: 0,
        kept: 0,
        derived: 5,
    });
    assert!(matches!(saved, Err(SnapshotError::Unserializable(why)) if why.contains("`kept`")));
}

#[test]
fn a_name_may_be_written_otherwise_than_it_is_read() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Plan {
        #[serde(rename(serialize = "gratis"))]
        Free,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename_all(serialize = "camelCase"))]
    struct Account {
        #[serde(alias = "account")]
        id: u8,
        #[serde(rename(serialize = "plans"))]
        plan_by_year: HashMap<u32, Plan>,
        display_name: String,
    }
    let account = Account {
        id: 7,
        plan_by_year: (0..50).map(|year| (year, Plan::Free)).collect(),
        display_name: "Ada".into(),
    };
    assert_eq!(convert::<_, Account>(account.clone()).unwrap(), account);
}
