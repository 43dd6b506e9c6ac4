//! The handler of `ALIYUN::FC::Service` and `ALIYUN::FC::Function`, which keeps them in the store.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use stackhand_protocol::{Outcome, RequestType};
use stackhand_store::hosted::{Deployment, HostedRecord as _, Target};

use super::code::blocking;
use super::{Hosted, OssError};
use crate::runtime::Fault;
use crate::{Call, Handler, HandlerResult, package};

pub(super) struct Deployer(pub(super) Arc<Hosted>);

#[async_trait]
impl Handler for Deployer {
    async fn handle(&self, call: &Call) -> HandlerResult {
        Ok(self.0.deploy(call).await.unwrap_or_else(Outcome::from))
    }
}

impl Hosted {
    /// Safe to repeat: a deployment remembers the request that wrote it.
    async fn deploy(&self, call: &Call) -> Result<Outcome, Fault> {
        let Target::Deployment { region, account } = super::target(call)? else {
            return Err(super::too_old());
        };
        let store = self.hosting.code()?;
        let name = |key| call.properties().get(key).and_then(Value::as_str);
        let service = name("ServiceName").ok_or("ServiceName is required")?;
        let service_arn = format!("acs:fc:{region}:{account}:services/{service}");
        let arn = name("FunctionName")
            .map_or(service_arn.clone(), |name| format!("{service_arn}/functions/{name}"));
        let stored = store.get::<Deployment>(&Deployment::id_of(&arn, call.stack_id())).await?;
        let physical_id = call.physical_id().unwrap_or(call.request_id());
        let is_ours = stored.as_ref().is_none_or(|(stored, _)| stored.physical_id == physical_id);
        if call.request_type() == RequestType::Delete {
            if let Some((stored, _)) = stored.filter(|_| is_ours) {
                self.routes.retire(&stored.id()).await;
                store.remove_package(&stored.revision).await?;
                store.remove(&stored).await?;
            }
            return Ok(Outcome::done());
        }
        if !is_ours {
            return Err(format!("{arn} exists already in this stack").into());
        }
        let mut deployment = Deployment {
            arn,
            stack_id: call.stack_id().to_owned(),
            physical_id: physical_id.to_owned(),
            revision: call.request_id().to_owned(),
            properties: call.properties().clone().into(),
        };
        let mut data = vec![("ServiceName", service.to_owned())];
        match name("FunctionName") {
            None => data.push(("ServiceId", physical_id.to_owned())),
            Some(function) => {
                self.hosting.check_enabled()?;
                let service_id = store
                    .deployments(&service_arn, call.stack_id())
                    .await?
                    .pop()
                    .map(|found| found.physical_id);
                data.extend([
                    ("ServiceId", service_id.ok_or_else(|| format!("The service {service} does not exist"))?),
                    ("FunctionName", function.to_owned()),
                    ("FunctionId", physical_id.to_owned()),
                    ("ARN", deployment.arn.clone()),
                ]);
                self.fetch_code(&mut deployment, &region).await?;
            }
        }
        if !store.put(&deployment, stored.as_ref().map_or(0, |(_, version)| *version)).await? {
            return Err(format!("{} exists already in this stack", deployment.arn).into());
        }
        if let Some((old, _)) = stored.filter(|(old, _)| old.revision != deployment.revision) {
            self.routes.retire(&old.id()).await;
            store.remove_package(&old.revision).await?;
        }
        Ok(Outcome::done_with(data).with_id(deployment.physical_id))
    }

    /// Copies code from OSS into the store, unless a zip or source comes before it.
    async fn fetch_code(&self, deployment: &mut Deployment, region: &str) -> Result<(), Fault> {
        let (code, limit) = (&deployment.properties["Code"], self.hosting.limits.package_size);
        let (None, Some(bucket), Some(object)) =
            (code.get("SourceCode"), code["OssBucketName"].as_str(), code["OssObjectName"].as_str())
        else {
            return Ok(());
        };
        let refused = |why| format!("oss://{bucket}/{object} is refused: {why}");
        let got = self.hosting.oss.get(region, bucket, object, limit).await;
        let got = got.map_err(|OssError { reason, is_transient }| Fault {
            reason: format!("Cannot get oss://{bucket}/{object}: {reason}"),
            retry: is_transient,
        })?;
        let zip = got.ok_or_else(|| refused("it is larger than limits.package_size".to_owned()))?;
        let zip = blocking(move || package::check(&zip, limit).map(|()| zip)).await.map_err(refused)?;
        self.hosting.code()?.put_package(&deployment.revision, &zip).await?;
        deployment.properties["Code"] = serde_json::json!({"Stored": true});
        Ok(())
    }
}
