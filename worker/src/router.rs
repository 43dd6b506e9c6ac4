//! Finds the handler for a resource type, and keeps count of its calls.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::Route;
use crate::call_limit::{CallLimit, Reservation};

pub(crate) struct Router(Vec<Lane>);

struct Lane {
    route: Route,
    calls: Option<Arc<CallLimit>>,
}

/// The handler has all the requests that its `concurrency` allows.
pub(crate) struct Full;

impl Router {
    /// A `built_in` route stands back for a configured one with the same pattern.
    pub(crate) fn new(mut routes: Vec<Route>, built_in: Vec<Route>) -> Result<Self, String> {
        for (index, route) in routes.iter().enumerate() {
            if routes[..index].iter().any(|earlier| earlier.pattern == route.pattern) {
                return Err(format!("two handlers have the type {:?}", route.pattern));
            }
        }
        routes.extend(built_in);
        // The most specific pattern wins; among equals, the sort keeps the first listed first.
        routes.sort_by_key(|route| {
            (route.pattern.contains('*'), Reverse(route.pattern.replace('*', "").len()))
        });
        let lane = |route: Route| Lane { calls: route.concurrency.map(CallLimit::new), route };
        Ok(Self(routes.into_iter().map(lane).collect()))
    }

    pub(crate) fn routes(&self) -> impl Iterator<Item = &Route> {
        self.0.iter().map(|lane| &lane.route)
    }

    pub(crate) fn find(&self, resource_type: &str) -> Option<&Route> {
        self.lane(resource_type).map(|lane| &lane.route)
    }

    /// Reserves a call, where the type's handler has a limit.
    pub(crate) fn reserve(
        &self,
        resource_type: &str,
        may_claim_ahead: bool,
    ) -> Result<Option<Reservation>, Full> {
        let calls = self.lane(resource_type).and_then(|lane| lane.calls.as_ref());
        calls.map(|calls| calls.reserve(may_claim_ahead).ok_or(Full)).transpose()
    }

    fn lane(&self, resource_type: &str) -> Option<&Lane> {
        self.0.iter().find(|lane| matches(&lane.route.pattern, resource_type))
    }
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, pattern)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let between = text.strip_prefix(head).and_then(|rest| rest.strip_suffix(tail));
    between.is_some_and(|text| {
        middle.split('*').try_fold(text, |rest, part| Some(rest.split_once(part)?.1)).is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn router(patterns: &[&str]) -> Result<Router, String> {
        let handler = crate::handlers::built_in().remove(0).handler;
        let routes = patterns.iter().map(|pattern| Route::new(*pattern, handler.clone())).collect();
        Router::new(routes, crate::handlers::built_in())
    }

    #[test]
    fn the_most_specific_pattern_wins_wherever_it_is_listed() {
        let router = router(&["Custom::*", "Custom::Db*", "Custom::DbUser", "*::Queue*Policy"]).unwrap();
        let pattern = |name| router.find(name).map(|route| route.pattern.as_str());
        assert_eq!(pattern("Custom::DbUser"), Some("Custom::DbUser"));
        assert_eq!(pattern("Custom::DbUsers"), Some("Custom::Db*"));
        assert_eq!(pattern("Custom::Db"), Some("Custom::Db*"));
        assert_eq!(pattern("Custom::Bucket"), Some("Custom::*"));
        assert_eq!(pattern("Custom::Echo"), Some("Custom::Echo"));
        assert_eq!(pattern("Acme::QueueReadPolicy"), Some("*::Queue*Policy"));
        assert_eq!(pattern("Acme::Policy"), None);
    }

    #[test]
    fn head_and_tail_cannot_share_characters() {
        assert!(!matches("ab*ba", "aba"));
        assert!(matches("ab*ba", "abba"));
    }

    #[test]
    fn two_handlers_for_one_type_are_refused() {
        assert_eq!(
            router(&["Custom::A", "Custom::A"]).err().unwrap(),
            "two handlers have the type \"Custom::A\""
        );
    }
}
