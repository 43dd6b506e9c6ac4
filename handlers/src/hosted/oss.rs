//! What hosting needs of Alibaba Cloud's Object Storage Service, where a function's code may be.

use bytes::Bytes;
use futures::future::BoxFuture;

/// The worker supplies this from its transports, which hold the credentials.
pub trait Oss: Send + Sync {
    /// The object's content, or `None` if it is larger than `limit` bytes.
    fn get<'a>(
        &'a self,
        region: &'a str,
        bucket: &'a str,
        name: &'a str,
        limit: usize,
    ) -> BoxFuture<'a, Result<Option<Bytes>, OssError>>;
}

pub struct OssError {
    pub reason: String,
    /// Whether another attempt may work, as after an outage or an expired key.
    pub is_transient: bool,
}
