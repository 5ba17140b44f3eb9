//! A variant or a field that has moved is refused, wherever it is. One that is renamed or appended is not.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use transom::{
    Dedup, RateLimiter, Rollup, SnapshotError, Summary, Timestamp, TtlMap, TtlQueue, Window,
    WindowMap, WindowSet,
};

use crate::common::secs;
use crate::types::convert;

trait Value: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Value for T {}

/// Gives each type all that a key needs.
macro_rules! types {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        $item
    )*};
}

types! {
    enum Role { Guest, User, Admin }
    enum NoGuest { User, Admin }
    struct Span { from: u32, to: u32 }
    struct Swapped { to: u32, from: u32 }

    /// Takes only what it has given, and so stands for a UUID, a URL or a date.
    #[serde(from = "String")]
    struct Id(String);
}

impl From<String> for Id {
    fn from(text: String) -> Self {
        assert_eq!(text, "id", "it was given a value that was never saved");
        Self(text)
    }
}

fn id() -> Id {
    Id("id".into())
}

const SPAN: Span = Span { from: 1, to: 2 };

#[track_caller]
fn assert_wrong<T: Debug>(result: Result<T, SnapshotError>) {
    assert!(
        matches!(result, Err(SnapshotError::WrongTypes)),
        "{result:?}"
    );
}

#[test]
fn a_variant_or_a_field_that_has_moved_is_refused() {
    types! {
        enum LastTwo { Guest, Admin, User }
        enum Inserted { Guest, Moderator, User, Admin }
    }
    assert_wrong(convert::<_, NoGuest>(Role::User));
    assert_wrong(convert::<_, Role>(NoGuest::User));
    assert_wrong(convert::<_, Swapped>(SPAN));
    // Even one that no saved value has.
    assert_wrong(convert::<_, LastTwo>(Role::Guest));
    assert_wrong(convert::<_, Inserted>(Role::Guest));
    assert_wrong(convert::<_, Role>(Inserted::Guest));
    let message = SnapshotError::WrongTypes.to_string();
    assert!(message.contains("a variant or a field of theirs has moved"));
}

#[test]
fn a_move_is_found_inside_any_other_type() {
    types! {
        struct Named<T> { id: Id, inner: T }
        struct Newtype<T>(T);
        struct Pair<T>(Id, T);
        enum Event<T> { Nothing, One(T), Two(Id, T), Named { id: Id, inner: T } }
        enum Tree<T> { Branch(Vec<Tree<T>>), Leaf(T) }
    }
    macro_rules! check {
        ($($outer:ty = $wrap:expr;)*) => {$({
            type Outer<T> = $outer;
            fn wrap<T: Ord>(inner: T) -> Outer<T> {
                $wrap(inner)
            }
            assert_wrong(convert::<_, Outer<NoGuest>>(wrap(Role::User)));
            assert_wrong(convert::<_, Outer<Swapped>>(wrap(SPAN)));
            assert_eq!(convert::<_, Outer<Span>>(wrap(SPAN)).unwrap(), wrap(SPAN));
        })*};
    }
    check! {
        Option<Box<T>> = |inner| Some(Box::new(inner));
        BTreeSet<T> = |inner| BTreeSet::from([inner]);
        BTreeMap<T, Id> = |inner| BTreeMap::from([(inner, id())]);
        BTreeMap<Id, T> = |inner| BTreeMap::from([(id(), inner)]);
        Vec<(Id, [T; 1])> = |inner| vec![(id(), [inner])];
        Named<Newtype<T>> = |inner| Named { id: id(), inner: Newtype(inner) };
        Pair<T> = |inner| Pair(id(), inner);
        Event<T> = |inner| Event::Two(id(), inner);
        Tree<Pair<T>> = |inner| Tree::Branch(vec![Tree::Leaf(Pair(id(), inner))]);
    }
}

/// Saves a great many of `usual` and then `last`, and restores them as `B`s.
fn convert_late<A: Value, B: Value>(
    usual: impl Fn(u64) -> A,
    last: A,
) -> Result<(), SnapshotError> {
    let window = Window::builder().max_len(9_999).build()?;
    (0..2_500).for_each(|n| window.insert(usual(n)));
    window.insert(last);
    let bytes = saved!(window);
    Window::<A>::builder()
        .max_len(1)
        .restore(&bytes[..])
        .unwrap();
    Window::<B>::builder()
        .max_len(1)
        .restore(&bytes[..])
        .map(drop)
}

#[test]
fn a_change_is_found_that_only_one_late_record_shows() {
    let last = || Some((id(), Role::User, 6_u64));
    assert_wrong(convert_late::<_, Option<(Id, NoGuest, u64)>>(
        |_| None,
        last(),
    ));
    assert_wrong(convert_late::<_, Option<(Id, Role, i64)>>(|_| None, last()));
    assert_wrong(convert_late::<_, Vec<Option<Swapped>>>(
        |n| vec![None; n as usize % 3],
        vec![None, Some(SPAN)],
    ));
    // One type in two places, of which only the second changes.
    assert_wrong(convert_late::<_, (Option<Role>, Option<NoGuest>)>(
        |_| (Some(Role::User), None),
        (None, Some(Role::User)),
    ));
}

#[test]
fn a_recursive_type_takes_bounded_room_and_hides_no_change() {
    types! {
        enum Path<T> { End, Left(Box<Path<T>>), Right(Box<Path<T>>), Leaf(T) }
    }
    let path = |n: u64, end| {
        let turn =
            |rest, bit: u32| [Path::Left, Path::Right][(n >> bit & 1) as usize](Box::new(rest));
        (0..12).rev().fold(end, turn)
    };
    assert_wrong(convert_late::<_, Path<Swapped>>(
        |n| path(n, Path::End),
        path(7, Path::Leaf(SPAN)),
    ));

    let window = Window::builder().max_len(9_999).build().unwrap();
    (0..4_096).for_each(|n| window.insert(path(n, Path::End)));
    // The records take 100 KB. An outline for each of 8,191 paths would add over 200 KB.
    assert!(saved!(window).len() < 160_000);
}

#[test]
fn every_store_checks_its_keys_and_values() {
    macro_rules! check {
        ($builder:expr, |$store:ident| $write:expr) => {{
            let bytes = {
                type T = Role;
                let $store = $builder.build().unwrap();
                _ = $write;
                saved!($store)
            };
            type T = NoGuest;
            assert_wrong($builder.restore(&bytes[..]));
        }};
    }
    #[derive(Clone, Serialize, Deserialize)]
    struct Latest<T>(Option<T>);

    impl<T> Default for Latest<T> {
        fn default() -> Self {
            Self(None)
        }
    }

    impl<T: Clone + Send + Sync + 'static> Summary<T> for Latest<T> {
        fn add(&mut self, _: Timestamp, value: &T) {
            self.0 = Some(value.clone());
        }

        fn merge(&mut self, other: &Self) {
            self.0 = other.0.clone().or(self.0.take());
        }
    }

    let (hour, user) = (secs(3_600), || Role::User);
    check!(Window::<T>::builder().max_len(1), |s| s.insert(user()));
    check!(WindowMap::<T, u8>::builder().max_len(1), |s| s
        .insert(&user(), 1));
    check!(WindowMap::<u8, T>::builder().max_len(1), |s| s
        .insert(&1, user()));
    check!(WindowSet::<T>::builder().max_len(1), |s| s.insert(user()));
    check!(TtlMap::<T, u8>::builder().max_len(1), |s| s
        .insert(user(), 1));
    check!(TtlMap::<u8, T>::builder().max_len(1), |s| s
        .insert(1, user()));
    check!(RateLimiter::<T>::builder(1, hour), |s| s.check(&user()));
    check!(Dedup::<T>::builder(hour), |s| s.insert(&user()));
    check!(TtlQueue::<T>::builder(hour), |s| s.push(user()));
    check!(Rollup::<T, Latest<T>>::builder(hour, hour), |s| s
        .insert(user()));
}

#[test]
fn a_field_may_not_be_added_or_removed() {
    types! {
        struct Longer { from: u32, to: u32, step: u32 }
    }
    assert_wrong(convert::<_, Longer>(SPAN));
}

#[test]
fn names_may_change_and_variants_may_be_appended() {
    types! {
        enum Renamed { Visitor, Member, Admin, Owner(Span) }
        struct Range { start: u64, to: u64 }
        struct Wrapped { range: Range }
    }
    assert_eq!(convert::<_, Renamed>(Role::User).unwrap(), Renamed::Member);
    let range = Range { start: 1, to: 2 };
    assert_eq!(convert::<_, Wrapped>(SPAN).unwrap(), Wrapped { range });
    let map = BTreeMap::from([(1_u8, Role::Admin)]);
    assert_eq!(
        convert::<_, Vec<(u8, Renamed)>>(map).unwrap(),
        [(1, Renamed::Admin)]
    );
}

/// serde lists aliases among the names, where they would seem to push later ones along.
#[test]
fn an_alias_has_the_position_of_its_variant_or_field() {
    types! {
        enum Aliased { #[serde(alias = "Guest", alias = "Anonymous")] Visitor, User, #[serde(other)] Admin }
        enum Hidden { #[serde(alias = "Guest")] User, Admin }
        struct Range { #[serde(alias = "from")] start: u32, to: u32 }
    }
    assert_eq!(convert::<_, Aliased>(Role::Admin).unwrap(), Aliased::Admin);
    // In the saved list, they cannot be told from variants that have been removed.
    assert_wrong(convert::<_, Role>(Aliased::User));
    assert_wrong(convert::<_, Hidden>(Role::User));
    let (_, range) = convert::<_, (Id, Range)>((id(), SPAN)).unwrap();
    assert_eq!(range, Range { start: 1, to: 2 });
    assert_eq!(convert::<_, Span>(range).unwrap(), SPAN);
}

#[test]
fn types_with_their_own_ways_of_reading_are_saved() {
    fn unwrapping<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Role, D::Error> {
        Ok(Role::deserialize(deserializer).unwrap())
    }
    types! {
        struct Mixed {
            #[serde(deserialize_with = "unwrapping")]
            careless: Role,
            #[serde(skip)]
            cached: u8,
            times: (SystemTime, Duration),
            address: IpAddr,
            count: NonZeroU32,
            units: ((), [u8; 0], char),
            next: Option<Box<Mixed>>,
        }
    }
    let link = |next: Option<Mixed>| Mixed {
        careless: Role::User,
        cached: 0,
        times: (SystemTime::now(), secs(1)),
        address: [0, 0, 0, 0, 0, 0, 0, 1_u16].into(),
        count: NonZeroU32::MAX,
        units: ((), [], 'é'),
        next: next.map(Box::new),
    };
    let value = link(Some(link(Some(link(None)))));
    assert_eq!(convert::<_, Mixed>(value.clone()).unwrap(), value);
}

#[test]
fn a_field_that_moves_between_nested_structs_is_refused() {
    types! {
        struct User<P> { profile: P, admin: bool }
        struct Profile { id: Id, verified: bool }
        struct Bare { id: Id }
        struct MovedOut { profile: Bare, admin: bool, verified: bool }
        struct Replaced { profile: Bare, admin: bool, locked: bool }
        struct Rights { id: Id, admin: bool }
        struct Exchanged { profile: Rights, verified: bool }
        struct Last { profile: Profile }
        struct LastReplaced { profile: Bare, locked: bool }
    }
    let (admin, verified) = (false, true);
    let profile = || Profile { id: id(), verified };
    let user = || User {
        profile: profile(),
        admin,
    };
    assert_wrong(convert::<_, MovedOut>(user()));
    assert_wrong(convert::<_, Replaced>(user()));
    assert_wrong(convert::<_, Exchanged>(user()));
    assert_wrong(convert::<_, LastReplaced>(Last { profile: profile() }));
    let profile = Bare { id: id() };
    assert_wrong(convert::<_, User<Profile>>(MovedOut {
        profile,
        admin,
        verified,
    }));
}

#[test]
fn fields_that_keep_their_order_may_be_grouped() {
    types! {
        struct Flat { from: u32, to: u32, step: u32 }
        struct Grouped { span: Span, step: u32 }
    }
    let flat = Flat {
        from: 1,
        to: 2,
        step: 3,
    };
    let grouped = convert::<_, Grouped>(flat.clone()).unwrap();
    assert_eq!((&grouped.span, grouped.step), (&SPAN, 3));
    assert_eq!(convert::<_, Flat>(grouped).unwrap(), flat);
}

#[test]
fn a_rename_hides_no_variant_that_is_inserted_or_removed() {
    types! {
        enum Inserted { Guest, User, Moderator, Root }
        enum Removed { Member, Root }
        enum Renamed { Guest, User, Root }
        enum Appended { Guest, User, Admin, Owner }
        enum Both { Guest, User, #[serde(alias = "Admin")] Root, Owner }
    }
    assert_wrong(convert::<_, Inserted>(Role::Admin));
    assert_wrong(convert::<_, Removed>(Role::User));
    assert_eq!(convert::<_, Renamed>(Role::Admin).unwrap(), Renamed::Root);
    assert_eq!(
        convert::<_, Appended>(Role::Admin).unwrap(),
        Appended::Admin
    );
    assert_eq!(convert::<_, Both>(Role::Admin).unwrap(), Both::Root);
    assert_eq!(convert::<_, Role>(Appended::Admin).unwrap(), Role::Admin);
}

#[test]
fn an_alias_hides_no_field_that_has_moved() {
    types! {
        struct Shifted { to: u32, #[serde(alias = "until")] step: u32 }
        struct Crossed { #[serde(alias = "to")] end: u32, #[serde(alias = "from")] start: u32 }
        struct Renamed { from: u32, #[serde(alias = "to")] until: u32 }
    }
    assert_wrong(convert::<_, Shifted>(SPAN));
    assert_wrong(convert::<_, Span>(Shifted { to: 1, step: 2 }));
    assert_wrong(convert::<_, Crossed>(SPAN));
    assert_eq!(
        convert::<_, Renamed>(SPAN).unwrap(),
        Renamed { from: 1, until: 2 }
    );
}

#[test]
fn a_type_is_given_no_value_but_its_own() {
    static READ: Mutex<Vec<String>> = Mutex::new(Vec::new());
    fn noted<'de, D: Deserializer<'de>, T: Deserialize<'de> + Debug>(
        input: D,
    ) -> Result<T, D::Error> {
        let result = T::deserialize(input);
        let value = result.iter().map(|value| format!("{value:?}"));
        READ.lock().unwrap().extend(value);
        result
    }
    types! {
        enum Aliased { #[serde(alias = "Guest")] Visitor, User, Admin }
        struct Range { #[serde(alias = "from")] start: u32, to: u32 }
        struct Noted(#[serde(deserialize_with = "noted")] Aliased, #[serde(deserialize_with = "noted")] Range);
    }
    let value = convert::<_, Noted>((Role::Admin, SPAN)).unwrap();
    assert_eq!(convert::<_, Noted>(value.clone()).unwrap(), value);
    let read = READ.lock().unwrap();
    assert_eq!(
        BTreeSet::from_iter(read.iter().map(String::as_str)),
        BTreeSet::from(["Admin", "Range { start: 1, to: 2 }"])
    );
}

#[test]
fn a_recursive_value_is_read_a_few_times() {
    static READS: AtomicUsize = AtomicUsize::new(0);
    fn counted<'de, D: Deserializer<'de>>(input: D) -> Result<u8, D::Error> {
        READS.fetch_add(1, Ordering::Relaxed);
        u8::deserialize(input)
    }
    types! {
        enum Expr { Add { left: Box<Expr>, right: Box<Expr> }, Leaf(#[serde(deserialize_with = "counted")] u8) }
    }
    let tree = (0..8).fold(Expr::Leaf(1), |half, _| Expr::Add {
        left: Box::new(half.clone()),
        right: Box::new(half),
    });
    assert_eq!(convert::<_, Expr>(tree.clone()).unwrap(), tree);
    // The save reads each of the 256 leaves three times, and the restore twice.
    assert_eq!(READS.load(Ordering::Relaxed), 5 * 256);
}

#[test]
fn an_alias_is_told_from_a_variant_with_the_same_list_of_names() {
    types! {
        enum Aliased { Guest, User, #[serde(alias = "Admin")] Accountant }
        enum Inserted { Guest, User, Accountant, Admin }
        enum Removed { #[serde(alias = "Guest")] Visitor, Admin }
    }
    assert_eq!(
        convert::<_, Aliased>(Role::Admin).unwrap(),
        Aliased::Accountant
    );
    assert_wrong(convert::<_, Inserted>(Role::Admin));
    assert_wrong(convert::<_, Removed>(Role::User));
    // Only the last record has a variant that has moved.
    assert_wrong(convert_late::<_, Inserted>(|_| Role::User, Role::Admin));
}

#[test]
fn a_field_that_moves_is_found_across_records() {
    types! {
        struct Profile { verified: bool }
        struct Rights { admin: bool }
        struct User { profile: Option<Profile>, admin: bool }
        struct Exchanged { profile: Option<Rights>, verified: bool }
    }
    let user = |profile| User {
        profile,
        admin: false,
    };
    let last = user(Some(Profile { verified: true }));
    assert_wrong(convert_late::<_, Exchanged>(|_| user(None), last));
}
