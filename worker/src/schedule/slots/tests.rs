use stackhand_handlers::Router;

use super::*;

fn need(address: &str) -> Need {
    let router = Router::new(Vec::new(), None).unwrap();
    let route = Route::new(address, router.configured("Custom::Echo").unwrap().handler.clone());
    Need {
        lane: Lane { queue: "queue:q".into(), address: address.into(), weight: 0 },
        route: Arc::new(route),
    }
}

fn weighing(weight: usize) -> Need {
    let light = need("Heavy");
    Need { lane: Lane { weight, ..light.lane }, ..light }
}

/// A type that the handler `Custom::*` serves, `most` calls at once.
fn limited(address: &str, most: usize) -> Need {
    let route = Route { concurrency: Some(most), ..Route::clone(&need("Custom::*").route) };
    Need { route: Arc::new(route), ..need(address) }
}

fn sizes(shares: &[Vec<Slot>]) -> Vec<usize> {
    shares.iter().map(Vec::len).collect()
}

#[test]
fn a_free_slot_goes_to_the_lane_with_the_fewest_running() {
    let slots = Slots::new(10, 0, false);
    let mut flood = slots.share(&[(need("Flood"), 100)]).remove(0);
    flood.truncate(4);
    let shares = slots.share(&[(need("Flood"), 100), (need("One"), 1), (need("Many"), 100)]);
    assert_eq!(sizes(&shares), [1, 1, 4]);
}

#[test]
fn lanes_that_are_level_take_turns() {
    let (slots, backlog) = (Slots::new(1, 0, false), [(need("A"), 9), (need("B"), 9), (need("C"), 9)]);
    let winners = [(); 6].map(|()| slots.share(&backlog).iter().position(|share| !share.is_empty()).unwrap());
    assert_eq!(winners, [0, 1, 2, 0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn an_arrival_does_not_pass_what_waits_in_the_ledger() {
    let slots = Slots::new(2, 0, false);
    drop(slots.share(&[(need("Parked"), 3)]));
    assert!(slots.for_arrival(&need("New")).await.is_none());
    drop(slots.share(&[]));
    assert!(slots.for_arrival(&need("New")).await.is_some());
}

#[tokio::test(start_paused = true)]
async fn types_share_a_full_handler_and_hold_up_no_other() {
    let slots = Slots::new(64, 0, false);
    let shares = slots.share(&[(limited("Custom::A", 4), 100), (limited("Custom::B", 4), 100)]);
    assert_eq!(sizes(&shares), [2, 2]);
    drop(shares);
    assert!(slots.for_arrival(&limited("Custom::C", 4)).await.is_none());
    assert!(slots.for_arrival(&need("Other")).await.is_some());
}

#[tokio::test(start_paused = true)]
async fn heavy_requests_wait_for_memory_and_light_ones_do_not() {
    let slots = Slots::new(64, 100, false);
    let shares = slots.share(&[(weighing(40), 10)]);
    assert_eq!(sizes(&shares), [2]);
    assert!(slots.for_arrival(&need("Light")).await.is_some());
    drop(shares);
    assert_eq!(sizes(&slots.share(&[(weighing(5000), 2)])), [1]);
}

#[test]
fn memory_that_comes_free_is_kept_for_the_lane_that_was_refused_first() {
    let (slots, backlog) = (Slots::new(64, 90, false), [(weighing(60), 1), (weighing(10), 100)]);
    let mut medium = slots.share(&[(weighing(10), 5)]).remove(0);
    assert_eq!(sizes(&slots.share(&backlog)), [0, 0]);
    medium.pop();
    assert_eq!(sizes(&slots.share(&backlog)), [0, 0]);
    medium.truncate(2);
    assert_eq!(sizes(&slots.share(&backlog)), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn slow_calls_hold_up_arrivals_only_once() {
    let (slots, began) = (Slots::new(1, 0, false), Instant::now());
    let _running = slots.for_arrival(&need("Slow")).await.unwrap();
    for _ in 0..10_000 {
        assert!(slots.for_arrival(&need("Slow")).await.is_none());
    }
    assert!(began.elapsed() < 2 * LONGEST_WAIT);
}
