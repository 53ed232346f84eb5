//! The credentials that AWS gives to a container (ECS, EKS Pod Identity) or to an instance (IMDSv2).

use std::path::Path;
use std::time::Duration;

use aws_credential_types::Credentials;
use reqwest::{Method, RequestBuilder, Url};
use serde_json::Value;

use super::environment::Environment;
use super::source::temporary;
use crate::error::Result;
use crate::properties::read;
use crate::security::sasl::failure;
use crate::security::sasl::http::{Endpoint, is_loopback, parse_url};

pub(super) const CONTAINER_VARIABLES: [&str; 2] =
    ["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"];
pub(super) const NO_CREDENTIALS_HINT: &str =
    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give the machine a role";

/// ECS's agent, then EKS's.
const CONTAINER_HOSTS: [&str; 3] = ["169.254.170.2", "169.254.170.23", "[fd00:ec2::23]"];
const INSTANCE_URL: &str = "http://169.254.169.254";
/// Off EC2 nothing answers, and the user should hear so soon.
const INSTANCE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn of_container(environment: &Environment) -> Result<Credentials> {
    let url = match environment.get(&CONTAINER_VARIABLES[..1]) {
        Some(path) => format!("http://{}/{}", CONTAINER_HOSTS[0], path.trim_start_matches('/')),
        None => environment.get(&CONTAINER_VARIABLES[1..]).unwrap_or_default().into(),
    };
    let mut agent = endpoint("the container's credentials endpoint", &url)?;
    // On ECS, whoever knows the path can fetch the credentials.
    agent.name = format!("the container's credentials endpoint at {}", agent.url.origin().ascii_serialization());
    if !may_serve_a_container(&agent.url) {
        let hint = format!("set {} to an https or loopback URL", CONTAINER_VARIABLES[1]);
        return Err(failure(format!("{} is neither local nor encrypted", agent.name), hint));
    }
    let token = match environment.get(&["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]) {
        Some(file) => Some(read_token(file.as_ref())?),
        None => environment.get(&["AWS_CONTAINER_AUTHORIZATION_TOKEN"]).map(str::to_owned),
    };
    let request = agent.request(Method::GET, agent.url.clone());
    let request = token.into_iter().fold(request, |request, token| request.header("authorization", token));
    credentials_in(&agent, &body_of(&agent, request).await?)
}

fn may_serve_a_container(url: &Url) -> bool {
    url.scheme() == "https" || is_loopback(url) || url.host_str().is_some_and(|host| CONTAINER_HOSTS.contains(&host))
}

pub(super) async fn of_instance(environment: &Environment) -> Result<Credentials> {
    let url = environment.get(&["AWS_EC2_METADATA_SERVICE_ENDPOINT"]).unwrap_or(INSTANCE_URL);
    let imds = endpoint("the instance metadata service", url)?;
    let request = |method, path: &str| {
        let mut url = imds.url.clone();
        url.set_path(path);
        imds.request(method, url).timeout(INSTANCE_TIMEOUT)
    };
    let open = request(Method::PUT, "/latest/api/token").header("x-aws-ec2-metadata-token-ttl-seconds", "60");
    let token = body_of(&imds, open.header("content-length", "0")).await;
    let token = token.map_err(|error| failure(format!("found no AWS credentials: {error}"), NO_CREDENTIALS_HINT))?;
    let get = |role: &str| {
        let path = format!("/latest/meta-data/iam/security-credentials/{role}");
        body_of(&imds, request(Method::GET, &path).header("x-aws-ec2-metadata-token", token.trim()))
    };
    let roles = get("").await?;
    credentials_in(&imds, &get(roles.lines().next().unwrap_or_default().trim()).await?)
}

async fn body_of(server: &Endpoint, request: RequestBuilder) -> Result<String> {
    let reply = server.send(request).await?;
    if reply.status.is_success() { Ok(reply.body) } else { Err(server.refusal(&reply, None, &[], NO_CREDENTIALS_HINT)) }
}

fn credentials_in(server: &Endpoint, body: &str) -> Result<Credentials> {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    temporary(|name| json[name].as_str(), "Token").ok_or_else(|| server.malformed("holds no credentials"))
}

pub(super) fn endpoint(role: &str, url: &str) -> Result<Endpoint> {
    let unusable =
        |cause: &dyn std::fmt::Display| failure(format!("cannot use {role}: {cause}"), "check the AWS_* variables");
    Endpoint::new(role, parse_url(url).map_err(|cause| unusable(&cause))?, None).map_err(|cause| unusable(&cause))
}

pub(super) fn read_token(file: &Path) -> Result<String> {
    let unreadable =
        |error| failure(format!("cannot read {}: {error}", file.display()), "check that the token is mounted");
    Ok(String::from_utf8_lossy(&read(file).map_err(unreadable)?).trim().into())
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;

    /// This calls the reader itself, so that no test has to switch the look-up on.
    #[tokio::test]
    async fn an_instances_role_is_read_with_a_session_token() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let keys = r#"{"AccessKeyId":"id","SecretAccessKey":"key","Token":"tok","Expiration":"2030-01-01T00:00:00Z"}"#;
        let serve = async {
            for (line, header, body) in [
                ("PUT /latest/api/token ", "x-aws-ec2-metadata-token-ttl-seconds: ", "ticket"),
                ("GET /latest/meta-data/iam/security-credentials/ ", "x-aws-ec2-metadata-token: ticket", "web\n"),
                ("GET /latest/meta-data/iam/security-credentials/web ", "x-aws-ec2-metadata-token: ticket", keys),
            ] {
                let (mut stream, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
                while stream.read_line(&mut head).await.unwrap() > 2 {}
                assert!(head.starts_with(line) && head.contains(header), "{head}");
                let reply = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
                stream.write_all(reply.as_bytes()).await.unwrap();
            }
        };
        let environment = Environment([("AWS_EC2_METADATA_SERVICE_ENDPOINT".into(), url)].into());
        let ((), found) = tokio::join!(serve, async { of_instance(&environment).await.unwrap() });
        assert_eq!(
            (found.access_key_id(), found.secret_access_key(), found.session_token()),
            ("id", "key", Some("tok"))
        );
        assert_eq!(found.expiry(), Some(std::time::UNIX_EPOCH + Duration::from_secs(1_893_456_000)));
    }

    #[test]
    fn a_containers_token_goes_nowhere_else_in_the_clear() {
        for (url, allowed) in [("http://[::1]:9/", true), ("https://a.example/", true), ("http://a.example/", false)] {
            assert_eq!(may_serve_a_container(&url.parse().unwrap()), allowed, "{url}");
        }
    }
}
