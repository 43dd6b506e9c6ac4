//! MNS's calls, for one queue or topic.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use stackhand_protocol::ServiceToken;
use stackhand_protocol::token::Acs;

use super::wire::{self, EntryResult, Incoming, List, Outgoing, QueueAttributes, Renewed};
use crate::Error;
use crate::alibaba::call::{self, Fault};
use crate::alibaba::cloud::Cloud;
use crate::alibaba::credentials::Key;
use crate::alibaba::signing::Request;
use crate::web::http::escape;

/// From a receive, this code means an empty queue. From any other call, it means that the handle has expired.
const NO_MESSAGE: &str = "MessageNotExist";
const BAD_HANDLE: &str = "ReceiptHandleError";
const BAD_ARGUMENT: &str = "InvalidArgument";

/// One result for each entry of a batch, in order.
type Each = Vec<Result<(), Error>>;

pub(super) struct Client {
    cloud: Arc<Cloud>,
    pub(super) token: ServiceToken,
    origin: String,
    path: String,
}

/// A 404 may be an empty queue, a missing queue, or a batch of which a part failed. Only the body tells.
struct Answer<'a> {
    cloud: &'a Cloud,
    key: Arc<Key>,
    what: String,
    status: StatusCode,
    body: Bytes,
    /// Empty unless the call failed as a whole.
    fault: Fault,
}

impl Client {
    pub(super) fn queue(cloud: &Arc<Cloud>, queue: &Acs) -> Self {
        Self::new(cloud, ServiceToken::MnsQueue, "queues", queue)
    }

    pub(super) fn topic(cloud: &Arc<Cloud>, topic: &Acs) -> Self {
        Self::new(cloud, ServiceToken::MnsTopic, "topics", topic)
    }

    fn new(cloud: &Arc<Cloud>, token: fn(Acs) -> ServiceToken, kind: &str, resource: &Acs) -> Self {
        let (origin, path) = (cloud.settings.mns_origin(resource), format!("/{kind}/{}", resource.name));
        Self { cloud: cloud.clone(), token: token(resource.clone()), origin, path }
    }

    pub(super) async fn attributes(&self) -> Result<QueueAttributes, Error> {
        self.call("GetQueueAttributes", Method::GET, "", None, Duration::ZERO).await?.read()
    }

    pub(super) async fn publish(&self, message: &Outgoing) -> Result<(), Error> {
        let body = Some(wire::document("Message", &message.xml));
        let answer = self.call("PublishMessage", Method::POST, "/messages", body, Duration::ZERO).await?;
        answer.read::<EntryResult>()?.message_id.map(drop).ok_or_else(|| answer.error())
    }

    pub(super) async fn send(&self, messages: &[Outgoing]) -> Result<Each, Error> {
        let answer = self.post_batch(messages).await?;
        if answer.fault.code != BAD_ARGUMENT || messages.len() == 1 {
            return answer.sent(messages.len());
        }
        // One message may be over the queue's own size limit, and the others must not fail with it.
        let alone = messages.chunks(1).map(async |one| self.post_batch(one).await?.sent(1)?.remove(0));
        Ok(join_all(alone).await)
    }

    async fn post_batch(&self, messages: &[Outgoing]) -> Result<Answer<'_>, Error> {
        let entries: String = messages.iter().map(|message| wire::nest("Message", &message.xml)).collect();
        let body = Some(wire::document("Messages", &entries));
        self.call("BatchSendMessage", Method::POST, "/messages", body, Duration::ZERO).await
    }

    pub(super) async fn receive(&self, max: usize, wait: Duration) -> Result<Vec<Incoming>, Error> {
        let rest = format!("/messages?numOfMessages={max}&waitseconds={}", wait.as_secs());
        match self.call("BatchReceiveMessage", Method::GET, &rest, None, wait).await? {
            answer if answer.fault.code == NO_MESSAGE => Ok(Vec::new()),
            answer => answer.read().map(|List { entries }| entries),
        }
    }

    /// Gives the handle that replaces `handle`, or `None` if that one holds the message no longer.
    pub(super) async fn change_visibility(
        &self,
        handle: &str,
        seconds: u64,
    ) -> Result<Option<String>, Error> {
        let handle = escape(handle);
        let rest = format!("/messages?receiptHandle={handle}&visibilityTimeout={seconds}");
        match self.call("ChangeMessageVisibility", Method::PUT, &rest, None, Duration::ZERO).await? {
            answer if [NO_MESSAGE, BAD_HANDLE].contains(&&*answer.fault.code) => Ok(None),
            answer => answer.read().map(|Renewed { receipt_handle }| Some(receipt_handle)),
        }
    }

    pub(super) async fn delete(&self, handles: &[String]) -> Result<Each, Error> {
        let entries: String = handles.iter().map(|handle| wire::element("ReceiptHandle", handle)).collect();
        let body = Some(wire::document("ReceiptHandles", &entries));
        let answer =
            self.call("BatchDeleteMessage", Method::DELETE, "/messages", body, Duration::ZERO).await?;
        if answer.status.is_success() {
            return Ok(vec![Ok(()); handles.len()]);
        }
        let failures = answer.outcomes()?;
        if !failures.iter().all(|failure| handles.contains(&failure.receipt_handle)) {
            return Err(call::unreadable(&answer.what));
        }
        let result = |handle: &String| match failures.iter().find(|failure| failure.receipt_handle == *handle)
        {
            Some(failure) => Err(answer.entry_error(failure)),
            None => Ok(()),
        };
        Ok(handles.iter().map(result).collect())
    }

    async fn call(
        &self,
        operation: &str,
        method: Method,
        rest: &str,
        xml: Option<String>,
        wait: Duration,
    ) -> Result<Answer<'_>, Error> {
        let (cloud, what) = (&*self.cloud, format!("{operation} on {}", self.token));
        let key = cloud.credentials.key().await?;
        let target = format!("{}{rest}", self.path);
        let request = Request::new(method, self.origin.clone(), target, xml.unwrap_or_default().into())
            .header("content-type", "text/xml;charset=UTF-8")
            .header("x-mns-version", "2015-06-06")
            .signed_for_mns(&key)
            .build(cloud.http.client()?);
        let (status, body) = call::send(&what, request.timeout(wait + call::TIMEOUT)).await?;
        let fault = if status.is_success() { None } else { wire::parse(&body) };
        Ok(Answer { cloud, key, what, status, body, fault: fault.unwrap_or_default() })
    }
}

impl Answer<'_> {
    fn read<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.status.is_success().then(|| wire::parse(&self.body)).flatten().ok_or_else(|| self.error())
    }

    /// The entries of an answer to a batch, whatever its status.
    fn outcomes(&self) -> Result<Vec<EntryResult>, Error> {
        let list = self.fault.code.is_empty().then(|| wire::parse(&self.body)).flatten();
        list.map(|List { entries }| entries).ok_or_else(|| self.error())
    }

    fn sent(&self, count: usize) -> Result<Each, Error> {
        let outcomes = self.outcomes()?;
        if outcomes.len() != count {
            return Err(call::unreadable(&self.what));
        }
        let result = |outcome: &EntryResult| match outcome.message_id {
            Some(_) => Ok(()),
            None => Err(self.entry_error(outcome)),
        };
        Ok(outcomes.iter().map(result).collect())
    }

    fn error(&self) -> Error {
        if self.status.is_success() {
            return call::unreadable(&self.what);
        }
        self.cloud.error(&self.what, self.status, &self.fault, &self.key)
    }

    /// The HTTP status is the whole batch's, so each entry's own code says whether to retry it.
    fn entry_error(&self, outcome: &EntryResult) -> Error {
        let fault = Fault { code: outcome.error_code.clone(), message: outcome.error_message.clone() };
        let text = self.cloud.error(&self.what, self.status, &fault, &self.key).to_string();
        match &*fault.code {
            NO_MESSAGE | BAD_HANDLE | BAD_ARGUMENT => Error::Refused(text),
            _ => Error::Unavailable(text),
        }
    }
}
