//! Makes sense of a message: its envelope, its request, and where the reply may go.

use std::sync::Arc;

use stackhand_handlers::Address;
use stackhand_ledger::Arrival;
use stackhand_protocol::{DeadlineHints, Incoming, Request, ResponseUrls, Subject, envelope};
use stackhand_transport::{Attributes, Delivery};

use crate::context::Context;
use crate::settings::ReplyTo;

pub(crate) enum Reading {
    Valid(Arc<Arrival>, Arc<Request>),
    /// Not a valid request, but it can be told so.
    Answerable(Arc<Arrival>, String),
    Hopeless(Option<Box<Subject>>, String),
}

pub(crate) fn read(context: &Context, index: usize, delivery: &Delivery) -> Reading {
    let queue = &context.settings.queues[index];
    let opened = envelope::open(&delivery.body);
    if let Some(pinned) = queue.pinned_topic().filter(|pinned| opened.topic.as_ref() != Some(pinned)) {
        return Reading::Hopeless(None, format!("the message has no envelope that names the topic {pinned}"));
    }
    // Each hop stamps its own time, and the first is when the engine began to wait.
    let sent_at = opened.published_at.into_iter().chain(delivery.attributes.sent_at).min();
    let mut attributes = Attributes { sent_at, ..delivery.attributes.clone() };
    opened.attributes.iter().for_each(|(name, value)| attributes.read(name, value));

    let arrive = |subject: Subject, urls: ResponseUrls, request: Option<&Request>| {
        let url = urls.choose(context.settings.reply_to == ReplyTo::Inner);
        if let Err(why) = context.replier.allow_list.check(&url) {
            return Err(Reading::Hopeless(Some(Box::new(subject)), why));
        }
        let hints = DeadlineHints {
            stated: attributes.deadline,
            service_timeout: request.and_then(Request::service_timeout),
            handler: request
                .map_or_else(|| subject.resource_type.as_str().into(), Address::of)
                .resource_type()
                .and_then(|name| context.router.configured(name)?.deadline),
            queue: queue.deadline,
        };
        Ok(Arrival {
            subject,
            queue: context.queues[index].clone(),
            url,
            sent_at: attributes.sent_at,
            hints,
            traceparent: attributes.traceparent.clone(),
            body: delivery.body.clone(),
            refusal: None,
            lost_before: if context.ledger.is_durable() { 0 } else { delivery.earlier_deliveries },
        })
    };
    let reading = match Incoming::parse(&opened.payload, queue.dialect, &context.limits) {
        Ok(Incoming { request, urls }) => arrive(request.subject().clone(), urls, Some(&request))
            .map(|arrival| Reading::Valid(Arc::new(arrival), Arc::new(request))),
        Err(unreadable) => {
            let why = unreadable.error.to_string();
            let Some((subject, urls)) = unreadable.answerable.map(|found| *found) else {
                return Reading::Hopeless(None, why);
            };
            arrive(subject, urls, None).map(|arrival| {
                // The dead letter keeps the body, which may be far over the limit.
                let refusal = Some(format!("The request cannot be read: {why}"));
                Reading::Answerable(Arc::new(Arrival { refusal, body: Default::default(), ..arrival }), why)
            })
        }
    };
    reading.unwrap_or_else(|hopeless| hopeless)
}
