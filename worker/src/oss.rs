//! Lets hosted code be fetched from OSS with the transports' credentials.

use bytes::Bytes;
use futures::future::BoxFuture;
use stackhand_handlers::{Oss, OssError};
use stackhand_transport::alibaba::OssObject;
use stackhand_transport::{Error, Transports};

pub(crate) struct OssClient(pub(crate) Transports);

impl Oss for OssClient {
    fn get<'a>(
        &'a self,
        region: &'a str,
        bucket: &'a str,
        name: &'a str,
        limit: usize,
    ) -> BoxFuture<'a, Result<Option<Bytes>, OssError>> {
        Box::pin(async move {
            let got = self.0.oss_object(OssObject { region, bucket, name }, limit).await;
            got.map_err(|error| OssError {
                is_transient: matches!(error, Error::Unavailable(_)),
                reason: error.to_string(),
            })
        })
    }
}
