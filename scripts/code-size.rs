//! The program that `scripts/code-size` measures. It uses one type of `TtlMap`, or three with `--cfg three`.

use std::hint::black_box;
use std::time::Duration;

use transom::TtlMap;

/// A value with a destructor, and a different size for each `N`.
#[derive(Clone)]
struct Value<const N: usize> {
    _text: String,
    _numbers: [u64; N],
}

#[inline(never)]
fn use_a_map<const N: usize>() {
    let builder = TtlMap::<u64, Value<N>>::builder().expire_after_write(Duration::from_secs(1));
    let map = builder.build().unwrap();
    let (_text, _numbers) = (String::new(), [0; N]);
    map.insert(black_box(1), Value { _text, _numbers });
    black_box(map.get(&black_box(1)));
    black_box(map.remove(&black_box(1)));
}

fn main() {
    use_a_map::<1>();
    if cfg!(three) {
        use_a_map::<2>();
        use_a_map::<3>();
    }
}
