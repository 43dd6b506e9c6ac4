use crate::{Error, Publisher, transports::Backend};
use std::sync::Arc;
#[derive(Debug, Clone, Default, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {}
struct Unbuilt;
#[async_trait::async_trait]
impl Publisher for Unbuilt {
    async fn publish(
        &self,
        _: &stackhand_protocol::ServiceToken,
        _: &crate::Message,
    ) -> Result<crate::Published, Error> {
        Err(Error::Refused("not built".into()))
    }
}
#[async_trait::async_trait]
impl Backend for Unbuilt {
    fn consumer(&self, _: crate::Subscription) -> Result<Box<dyn crate::Consumer>, Error> {
        Err(Error::Refused("not built".into()))
    }
    async fn depth(&self, _: &stackhand_protocol::ServiceToken) -> Result<crate::Depth, Error> {
        Err(Error::Refused("not built".into()))
    }
}
pub(crate) fn backend() -> Arc<dyn Backend> {
    Arc::new(Unbuilt)
}
