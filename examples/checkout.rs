//! A shop's two queues of work that goes stale, over a simulated day.
//!
//! A hold on stock lapses after 15 minutes. An order that is unpaid after 30 minutes gets one
//! reminder, and lapses 10 minutes after that unless the customer pays or asks for more time. No
//! order waits more than 90 minutes. Whatever lapses gives its stock back.
//!
//! Run it with `cargo run --example checkout`.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use fastrand::Rng;
use transom::{Expired, ManualClock, Ticket, TtlQueue};

const STOCK: u64 = 5_000;
const MINUTES_OPEN: u64 = 24 * 60;
const CUSTOMERS_A_MINUTE: u64 = 3;

const fn minutes(n: u64) -> Duration {
    Duration::from_secs(60 * n)
}

/// Units that have left the shelf. Whoever has this value must sell them or put them back.
#[derive(Clone)]
struct Basket {
    units: u64,
}

#[derive(Default)]
struct Shelf(AtomicU64);

impl Shelf {
    fn pick(&self, units: u64) -> Option<Basket> {
        let picked = self
            .0
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(units));
        picked.ok().map(|_| Basket { units })
    }

    fn put_back(&self, basket: Basket) {
        self.0.fetch_add(basket.units, Relaxed);
    }
}

/// What a customer does next.
enum Step {
    Order(Ticket),
    Pay(Ticket),
    AskForTime(Ticket),
}

struct Shop {
    shelf: Arc<Shelf>,
    holds: TtlQueue<Basket>,
    unpaid: TtlQueue<Basket>,
    reminders: mpsc::Receiver<Ticket>,
    sold: u64,
}

impl Shop {
    fn open(clock: &ManualClock) -> Result<Self, Box<dyn Error>> {
        let shelf = Arc::new(Shelf(AtomicU64::new(STOCK)));
        let restock = || {
            let shelf = Arc::clone(&shelf);
            move |lapsed: Expired<Basket>| shelf.put_back(lapsed.into_value())
        };
        let (remind, reminders) = mpsc::channel();
        let holds = TtlQueue::builder(minutes(15))
            .name("holds")
            .max_len(36)
            .on_expire(restock())
            .clock(clock.clone())
            .build()?;
        let unpaid = TtlQueue::builder(minutes(30))
            .name("unpaid")
            .revalidate(minutes(10), move |order, _| _ = remind.send(order))
            .max_lifetime(minutes(90))
            .on_expire(restock())
            .clock(clock.clone())
            .build()?;
        Ok(Self {
            shelf,
            holds,
            unpaid,
            reminders,
            sold: 0,
        })
    }

    /// A full queue hands the basket back, and takes no hold from anyone else.
    fn queue(&self, queue: &TtlQueue<Basket>, basket: Basket) -> Option<Ticket> {
        let pushed = queue.push(basket);
        pushed
            .map_err(|refused| self.shelf.put_back(refused.into_inner()))
            .ok()
    }

    fn hold(&self, units: u64) -> Option<Ticket> {
        self.queue(&self.holds, self.shelf.pick(units)?)
    }

    /// `None` if the hold has lapsed: then the listener has the basket, or is about to.
    fn order(&self, hold: Ticket) -> Option<Ticket> {
        self.queue(&self.unpaid, self.holds.take(hold)?)
    }

    fn pay(&mut self, order: Ticket) {
        self.sold += self.unpaid.take(order).map_or(0, |basket| basket.units);
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let clock = ManualClock::default();
    let mut shop = Shop::open(&clock)?;
    let mut rng = Rng::with_seed(1);
    let mut plans = BTreeMap::<u64, Vec<Step>>::new();
    let (mut reminded, mut extended) = (0, 0);

    // The last hold and the last order are over within two hours of closing.
    for minute in 0..MINUTES_OPEN + 120 {
        let due = plans.remove(&minute).unwrap_or_default();
        let mut plan = |wait, step| plans.entry(minute + wait).or_default().push(step);
        for step in due {
            match step {
                Step::Order(hold) => {
                    if let Some(order) = shop.order(hold).filter(|_| rng.u32(..10) < 7) {
                        plan(rng.u64(1..35), Step::Pay(order));
                    }
                }
                Step::Pay(order) => shop.pay(order),
                Step::AskForTime(order) => extended += u64::from(shop.unpaid.renew(order)),
            }
        }
        for _ in (0..CUSTOMERS_A_MINUTE).filter(|_| minute < MINUTES_OPEN) {
            if let Some(hold) = shop.hold(rng.u64(1..=3)).filter(|_| rng.u32(..10) < 7) {
                plan(rng.u64(1..20), Step::Order(hold));
            }
        }
        for order in shop.reminders.try_iter() {
            reminded += 1;
            match rng.u32(..3) {
                0 => plan(rng.u64(1..12), Step::Pay(order)),
                1 => plan(rng.u64(1..12), Step::AskForTime(order)),
                _ => {}
            }
        }
        // A real shop keeps the default clock, and leaves these calls to a `Sweeper`.
        clock.advance(minutes(1));
        shop.holds.sweep();
        shop.unpaid.sweep();
    }

    let (holds, orders) = (shop.holds.stats(), shop.unpaid.stats());
    println!(
        "holds:  {} placed = {} ordered + {} lapsed; {} more refused as full",
        holds.accepted, holds.removed, holds.expired, holds.refused
    );
    println!(
        "orders: {} placed = {} paid + {} lapsed; {reminded} reminders, {extended} extensions",
        orders.accepted, orders.removed, orders.expired
    );
    let (sold, on_shelf) = (shop.sold, shop.shelf.0.load(Relaxed));
    println!("stock:  {STOCK} at opening = {sold} sold + {on_shelf} on the shelf");
    assert_eq!((holds.resident, orders.resident), (0, 0));
    assert_eq!(sold + on_shelf, STOCK);
    println!("The stock adds up.");
    Ok(())
}
