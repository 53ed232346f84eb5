//! Assuming a role through AWS's Security Token Service.

use std::path::Path;
use std::time::SystemTime;

use aws_credential_types::Credentials;
use reqwest::{Method, RequestBuilder};

use super::environment::Environment;
use super::metadata::{endpoint, read_token};
use super::sign;
use super::source::temporary;
use crate::error::Result;
use crate::security::sasl::http::Endpoint;

pub(super) struct Role {
    pub arn: String,
    pub session: Option<String>,
    pub external_id: Option<String>,
    /// Whose STS to ask, if not that of the cluster's region.
    pub region: Option<String>,
}

impl Role {
    pub async fn assume(&self, base: &Credentials, environment: &Environment, region: &str) -> Result<Credentials> {
        let region = self.region.as_deref().unwrap_or(region);
        let sts = service(environment, region)?;
        let body = self.form("AssumeRole", self.external_id.as_deref().map(|id| ("ExternalId", id)));
        let headers = sign::post_headers(base, sts.url.as_str(), &body, ("sts", region), SystemTime::now())?;
        let request = headers.into_iter().fold(post(&sts, body), |request, (name, value)| request.header(name, value));
        let secrets = [Some(base.access_key_id()), Some(base.secret_access_key()), base.session_token()];
        self.ask(&sts, request, &secrets.into_iter().flatten().collect::<Vec<_>>()).await
    }

    pub async fn assume_with_token(&self, file: &Path, environment: &Environment, region: &str) -> Result<Credentials> {
        let sts = service(environment, self.region.as_deref().unwrap_or(region))?;
        let token = read_token(file)?;
        let body = self.form("AssumeRoleWithWebIdentity", Some(("WebIdentityToken", &token)));
        self.ask(&sts, post(&sts, body), &[&token]).await
    }

    fn form(&self, action: &str, extra: Option<(&str, &str)>) -> String {
        let session = self.session.as_deref().unwrap_or("kvouch");
        let fields =
            [("Action", action), ("Version", "2011-06-15"), ("RoleArn", &self.arn), ("RoleSessionName", session)];
        form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).extend_pairs(extra).finish()
    }

    async fn ask(&self, sts: &Endpoint, request: RequestBuilder, secrets: &[&str]) -> Result<Credentials> {
        let reply = sts.send(request).await?;
        if !reply.status.is_success() {
            let hint = format!("check that the credentials are current, and that {} trusts their identity", self.arn);
            return Err(sts.refusal(&reply, element(&reply.body, "Code"), secrets, &hint));
        }
        let found =
            element(&reply.body, "Credentials").and_then(|xml| temporary(|name| element(xml, name), "SessionToken"));
        found.ok_or_else(|| sts.malformed("holds no credentials"))
    }
}

fn service(environment: &Environment, region: &str) -> Result<Endpoint> {
    let standard = format!("https://sts.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" });
    endpoint("AWS STS", environment.get(&["AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"]).unwrap_or(&standard))
}

fn post(sts: &Endpoint, body: String) -> RequestBuilder {
    sts.request(Method::POST, sts.url.clone()).header("content-type", sign::FORM).body(body)
}

/// The elements that we read hold only base64, dates and words, so none has an attribute or an entity.
fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once(&format!("</{name}>"))?.0.trim())
}
