//! OAUTHBEARER. The broker takes unsigned tokens, but checks their expiry.

use std::time::Instant;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde_json::json;

use super::server::Server;
use super::*;
use crate::harness::{BAD_USAGE, COULD_NOT_RUN};
use crate::limits::rigging::{Mute, gives_up, seconds};

fn token(seconds_left: i64) -> String {
    let now = Timestamp::now().as_second();
    let claims = json!({ "sub": "alice", "iat": now - 600, "exp": now + seconds_left });
    format!("{}.{}.", URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#), URL_SAFE_NO_PAD.encode(claims.to_string()))
}

fn grant(seconds: i64) -> String {
    json!({ "access_token": token(seconds), "token_type": "Bearer", "expires_in": seconds }).to_string()
}

fn client(properties: &str) -> Result<Client> {
    Client::new(TOKENS, &format!("sasl.mechanism=OAUTHBEARER\n{properties}"))
}

fn librdkafka(url: &str) -> String {
    format!(
        "sasl.oauthbearer.method=oidc\nsasl.oauthbearer.token.endpoint.url={url}\nsasl.oauthbearer.client.id=app\n\
         sasl.oauthbearer.client.secret=hush_oidc\nsasl.oauthbearer.scope=kafka read\n\
         sasl.oauthbearer.extensions=logicalCluster=lkc-1,identityPoolId=pool-2"
    )
}

#[test]
fn one_token_serves_all_connections_in_every_spelling() -> Result<()> {
    let jaas = format!("sasl.jaas.config={SECURITY}.oauthbearer.OAuthBearerLoginModule required");
    let java = format!(
        "sasl.login.callback.handler.class={SECURITY}.oauthbearer.OAuthBearerLoginCallbackHandler\n\
         sasl.oauthbearer.token.endpoint.url=URL\n{jaas}"
    );
    for spelling in [
        librdkafka("URL"),
        format!("{java} clientId='app' clientSecret='hush_oidc' scope='kafka read' extension_logicalCluster='lkc-1';"),
        format!(
            "{java};\nsasl.oauthbearer.client.credentials.client.id=app\n\
             sasl.oauthbearer.client.credentials.client.secret=hush_oidc\nsasl.oauthbearer.scope=kafka read"
        ),
        format!(
            "sasl.login.callback.handler.class=io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler\n\
             {jaas} oauth.token.endpoint.uri='URL' oauth.client.id=app oauth.client.secret=hush_oidc \
             oauth.scope='kafka read';"
        ),
    ] {
        let provider = Server::always(200, grant(3600))?;
        let run = client(&spelling.replace("URL", &format!("{}/token", provider.url)))?.lag()?;
        assert_logged_in(&run, "OAUTHBEARER as alice");
        assert!(run.stderr.matches("logged in to").count() > 1, "there were several connections");
        let basic = format!("authorization: Basic {}\r\n", STANDARD.encode("app:hush_oidc"));
        provider.assert_asked_once(&["POST /token ", &basic, "\r\ngrant_type=client_credentials&scope=kafka+read"]);
    }
    Ok(())
}

#[test]
fn a_watch_outlives_its_token_and_a_failed_renewal() -> Result<()> {
    const LIFE: u64 = 20;
    let provider =
        Server::start(|earlier| if earlier == 1 { (503, String::new()) } else { (200, grant(LIFE as i64)) })?;
    let client = client(&librdkafka(&provider.url))?;
    let watch = client.watch()?;
    watch.next()?;
    let started = Instant::now();
    assert_unbroken(&watch, || started.elapsed() > Duration::from_secs(LIFE) + REAUTH)?;
    let most = 2 + started.elapsed().as_secs().div_ceil(LIFE / 2 - 1) as usize;
    assert!((3..=most).contains(&provider.count()), "{} requests", provider.count());
    Ok(())
}

#[test]
fn a_token_file_is_read_again_and_its_expiry_is_named() -> Result<()> {
    let files = Files::new()?;
    let path = files.write("token", token(-60))?;
    let client = client(&format!("sasl.oauthbearer.token.endpoint.url=file://{}", path.display()))?;
    assert_fails(&client.lag()?, COULD_NOT_RUN, &["refused the token", "it expired at"]);

    let replace = |seconds| anyhow::Ok(std::fs::rename(files.write("next", token(seconds) + "\n")?, &path)?);
    replace(15)?;
    let (watch, started) = (client.watch()?, Instant::now());
    watch.next()?;
    replace(3600)?;
    assert_unbroken(&watch, || started.elapsed() > Duration::from_secs(15) + REAUTH)
}

#[test]
fn a_token_endpoints_refusal_is_told_without_its_echoes() -> Result<()> {
    for (status, body, expected) in [
        (
            401,
            json!({ "error": "invalid_client", "error_description": "hush_oidc is wrong" }),
            "HTTP 401 (invalid_client)",
        ),
        (400, json!({ "error": "bad_hush_oidc" }), "HTTP 400 hint:"),
        (307, json!({}), "follows no redirect"),
        (200, json!({ "id_token": "hush" }), "holds no access token"),
        (200, json!({ "access_token": "hush-opaque" }), "refused the token"),
    ] {
        let provider = Server::always(status, body)?;
        let run = client(&librdkafka(&format!("{}/token?key=hush", provider.url)))?.lag()?;
        assert_fails(&run, COULD_NOT_RUN, &[expected]);
        provider.assert_asked_once(&["POST /token?key=hush "]);
    }
    Ok(())
}

#[test]
fn a_token_endpoint_has_8_seconds_and_1_mib_for_its_answer() -> Result<()> {
    let answering = |bytes: usize| {
        let grant = grant(3600);
        client(&librdkafka(&Server::always(200, " ".repeat(bytes - grant.len()) + &grant)?.url))?.lag()
    };
    assert_eq!(answering(1 << 20)?.code, HOLDS);
    assert_fails(&answering((1 << 20) + 1)?, COULD_NOT_RUN, &["is too long"]);

    let mut mute = Mute::start()?;
    let client = client(&librdkafka(&format!("http://{}", mute.address)))?;
    let (code, said) =
        gives_up(&mut lag_command(&client.address, &client.flags()), seconds(8), || Ok(mute.count() > 0))?;
    assert!(code == COULD_NOT_RUN && said.contains("token endpoint"));
    Ok(())
}

#[test]
fn settings_that_yield_no_token_are_refused() -> Result<()> {
    let provider = Server::always(200, grant(3600))?;
    for (properties, expected) in [
        (String::new(), "needs a token"),
        (librdkafka(&provider.url.replace("//", "//app:hush@")), "must not hold a user name or password"),
        (librdkafka(&provider.url) + "\nsasl.oauthbearer.client.secret=", "client secret is not set"),
        (librdkafka(&provider.url) + "\nsasl.oauthbearer.extensions=auth=hush", "an extension needs"),
        (librdkafka(&provider.url) + "\nsasl.oauthbearer.assertion.file=jwt", "sasl.oauthbearer.assertion.file"),
    ] {
        assert_fails(&client(&properties)?.lag()?, BAD_USAGE, &[expected]);
    }
    assert_eq!(provider.count(), 0);
    Ok(())
}
