//! Tells the database's time without asking it, for a moment after it has answered quickly.

use std::time::Duration;

use stackhand_protocol::{LocalTime, Timestamp};

/// The bounds of an estimate are a round trip apart.
const LONGEST_ROUND_TRIP: Duration = Duration::from_millis(5);
const LONGEST_AGE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct ClockEstimate {
    /// The latest time that was read quickly, when it arrived here, and its round trip.
    quick: Option<(Timestamp, LocalTime, Duration)>,
    latest: Option<Timestamp>,
}

impl ClockEstimate {
    pub(super) fn note(&mut self, time: Timestamp, asked: LocalTime, answered: LocalTime) {
        self.latest = Some(time);
        if let Some(round_trip) =
            answered.since(asked, LONGEST_ROUND_TRIP).filter(|took| *took <= LONGEST_ROUND_TRIP)
        {
            self.quick = Some((time, answered, round_trip));
        }
    }

    /// The earliest and the latest time that it can be.
    pub(super) fn estimate(&self, now: LocalTime) -> Option<[Timestamp; 2]> {
        let (time, answered, round_trip) = self.quick?;
        let age = now.since(answered, LONGEST_ROUND_TRIP).filter(|age| *age <= LONGEST_AGE)?;
        // Times are rounded down to a millisecond.
        let bounds = [time + age, time + (age + round_trip + Duration::from_millis(1))];
        Some(bounds.map(|bound| self.latest.map_or(bound, |latest| latest.max(bound))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(start: LocalTime, millis: u64) -> LocalTime {
        let time = Duration::from_millis(millis);
        LocalTime { steady: start.steady + time, wall: start.wall + time }
    }

    fn read_at_5000(round_trip: u64) -> (ClockEstimate, LocalTime) {
        let (mut clock, asked) = (ClockEstimate::default(), stackhand_protocol::Clock::System.now());
        clock.note(Timestamp::from_millis(5000), asked, after(asked, round_trip));
        (clock, after(asked, round_trip))
    }

    #[test]
    fn an_estimate_spans_the_round_trip_and_lasts_a_second() {
        let (clock, answered) = read_at_5000(4);
        assert_eq!(clock.estimate(after(answered, 300)), Some([5300, 5305].map(Timestamp::from_millis)));
        assert_eq!(clock.estimate(after(answered, 1001)), None);
    }

    #[test]
    fn a_slow_answer_or_a_suspend_gives_no_estimate() {
        let (clock, answered) = read_at_5000(6);
        assert_eq!(clock.estimate(answered), None);
        let (clock, answered) = read_at_5000(1);
        assert_eq!(clock.estimate(LocalTime { wall: after(answered, 500).wall, ..answered }), None);
    }

    #[test]
    fn an_estimate_is_not_behind_a_time_that_was_read() {
        let (mut clock, answered) = read_at_5000(4);
        clock.note(Timestamp::from_millis(5012), answered, after(answered, 10));
        assert_eq!(clock.estimate(after(answered, 10)), Some([5012, 5015].map(Timestamp::from_millis)));
    }
}
