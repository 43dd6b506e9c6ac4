//! Where replies may go. Anyone who can publish chooses the URL, so a worker must not post anywhere.

use stackhand_protocol::{ResponseUrl, UrlPrefix};
use url::Url;

pub(crate) struct AllowList(pub(crate) Vec<UrlPrefix>);

impl AllowList {
    pub(crate) fn check(&self, response_url: &ResponseUrl) -> Result<(), String> {
        let url = response_url.expose();
        if is_cloud(url) || self.0.iter().any(|prefix| prefix.covers(url)) {
            return Ok(());
        }
        Err(format!("the response URL at {response_url} is not covered by worker.allow_response_urls"))
    }
}

fn is_cloud(url: &Url) -> bool {
    let Some(host) = url.domain().filter(|_| url.port().is_none()) else { return false };
    (url.scheme() == "https" && is_cloudformation(host)) || is_ros(host)
}

fn is_cloudformation(host: &str) -> bool {
    let matches = || {
        let host = host.strip_suffix(".amazonaws.com").or_else(|| host.strip_suffix(".amazonaws.com.cn"))?;
        let (bucket, service) = host.split_once('.')?;
        let bucket_region = bucket.strip_prefix("cloudformation-custom-resource-response-")?;
        let region = service.strip_prefix("s3")?.trim_start_matches(['.', '-']);
        Some(region.is_empty() || region.replace('-', "") == bucket_region)
    };
    matches().unwrap_or(false)
}

/// Alibaba does not document the host, so this takes any of the ROS service's own endpoints:
/// `ros.aliyuncs.com`, `ros.REGION.aliyuncs.com`, `ros-vpc.REGION.aliyuncs.com` and their like.
/// Names that customers choose, such as a bucket's, have a product's name among their later labels.
fn is_ros(host: &str) -> bool {
    let Some(labels) = host.strip_suffix(".aliyuncs.com") else { return false };
    let (service, region) = labels.split_once('.').unwrap_or((labels, ""));
    let is_region =
        ["cn-", "ap-", "us-", "eu-", "me-", "na-", "sa-"].iter().any(|area| region.starts_with(area));
    (service == "ros" || service.starts_with("ros-"))
        && (matches!(region, "" | "vpc-proxy") || (is_region && !region.contains('.')))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(url: &str) -> bool {
        let list = AllowList(vec![
            "http://127.0.0.1:8080/".parse().unwrap(),
            "https://ci.test/hooks".parse().unwrap(),
        ]);
        list.check(&ResponseUrl::parse(url).unwrap()).is_ok()
    }

    #[test]
    fn the_clouds_own_hosts_and_listed_prefixes_are_allowed() {
        for url in [
            "https://cloudformation-custom-resource-response-useast1.s3.amazonaws.com/a%7Cb?Expires=1",
            "https://cloudformation-custom-resource-response-euwest1.s3-eu-west-1.amazonaws.com/a",
            "https://cloudformation-custom-resource-response-euwest1.s3.eu-west-1.amazonaws.com/a",
            "https://cloudformation-custom-resource-response-cnnorth1.s3.cn-north-1.amazonaws.com.cn/a",
            "https://ros.aliyuncs.com/a",
            "http://ros-vpc.cn-hangzhou.aliyuncs.com/a",
            "http://127.0.0.1:8080/v1/responses/a",
            "https://ci.test/hooks/1",
            "https://CI.test:443/hooks",
        ] {
            assert!(allows(url), "{url}");
        }
    }

    #[test]
    fn look_alikes_are_refused() {
        for url in [
            "http://cloudformation-custom-resource-response-useast1.s3.amazonaws.com/a",
            "https://cloudformation-custom-resource-response-useast1.s3.amazonaws.com.other.test/a",
            "https://cloudformation-custom-resource-response-useast1.s3.amazonaws.com:8443/a",
            "https://cloudformation-custom-resource-response-x.us-east-1.elb.amazonaws.com/a",
            "https://some-bucket.s3.amazonaws.com/cloudformation-custom-resource-response-useast1",
            "https://ros-mine.oss-cn-hangzhou.aliyuncs.com/a",
            "https://ros.cn-hangzhou.fc.aliyuncs.com/a",
            "https://ros.aliyuncs.com@other.test/",
            "http://127.0.0.1:8081/",
            "http://127.0.0.1:8080@other.test/",
            "https://ci.test/hooks-admin",
            "https://ci.test/hooks/../admin",
            "https://ci.test/hooks/%2e%2e/admin",
            "http://ci.test/hooks",
        ] {
            assert!(!allows(url), "{url}");
        }
    }
}
