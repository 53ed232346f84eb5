//! Where MSK IAM finds its credentials, with servers on loopback in place of AWS.
//!
//! Apache Kafka can't check an AWS signature, so it refuses each login. The request to STS shows whose keys were found.

use anyhow::Result;
use serde_json::json;

use super::server::Server;
use super::*;
use crate::harness::{BAD_USAGE, COULD_NOT_RUN};

const ROLE: &str = "arn:aws:iam::123456789012:role/reader";
const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "hushENV"), ("AWS_SECRET_ACCESS_KEY", "hush-secret")];
const GRANT: &str = "<AssumeRoleResult><Credentials><AccessKeyId>hushROLE</AccessKeyId>\
    <SecretAccessKey>hush</SecretAccessKey><SessionToken>hush</SessionToken>\
    <Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult>";

fn lag_by_iam(options: &str, sts: &Server, variables: &[(&str, &str)]) -> Result<Run> {
    let properties = format!(
        "sasl.mechanism=OAUTHBEARER\n\
         sasl.jaas.config={SECURITY}.oauthbearer.OAuthBearerLoginModule required {options};\n\
         sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler\n\
         sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler"
    );
    Client::new(TOKENS, &properties)?.lag_with(|command| {
        command.env("AWS_REGION", "eu-west-1").env("AWS_ENDPOINT_URL_STS", &sts.url).envs(variables.iter().copied())
    })
}

fn assert_assumes_the_role(options: &str, variables: &[(&str, &str)], request: &[&str]) -> Result<()> {
    let sts = Server::always(200, GRANT)?;
    let run = lag_by_iam(options, &sts, variables)?;
    assert_fails(&run, COULD_NOT_RUN, &[&format!("refused the AWS credentials from the role {ROLE}")]);
    sts.assert_asked_once(&[request, &["RoleArn=arn%3Aaws%3Aiam%3A%3A123456789012%3Arole%2Freader"]].concat());
    Ok(())
}

#[test]
fn a_role_is_assumed_with_keys_from_variables_or_a_container() -> Result<()> {
    let options = format!("awsRoleArn='{ROLE}' awsRoleSessionName=ops awsStsRegion=us-west-2 awsDebugCreds=true");
    assert_assumes_the_role(&options, &KEYS, &["Credential=hushENV/", "/us-west-2/sts/", "RoleSessionName=ops"])?;

    let agent = Server::always(200, json!({ "AccessKeyId": "hushPOD", "SecretAccessKey": "hush", "Token": "hush-t" }))?;
    let url = format!("{}/v1/credentials", agent.url);
    let variables = [("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*url), ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "hush-pod")];
    assert_assumes_the_role(&options, &variables, &["Credential=hushPOD/", "x-amz-security-token: hush-t"])?;
    agent.assert_asked_once(&["GET /v1/credentials ", "authorization: hush-pod"]);
    Ok(())
}

#[test]
fn a_role_is_assumed_with_a_web_identity() -> Result<()> {
    let files = Files::new()?;
    let file = files.write("token", "hush-web\n")?.display().to_string();
    let variables = [("AWS_WEB_IDENTITY_TOKEN_FILE", &*file), ("AWS_ROLE_ARN", ROLE)];
    assert_assumes_the_role("", &variables, &["Action=AssumeRoleWithWebIdentity", "WebIdentityToken=hush-web"])
}

#[test]
fn a_named_profile_beats_variables_and_what_it_cannot_do_is_refused() -> Result<()> {
    let files = Files::new()?;
    let config = format!(
        "[profile ops]\nrole_arn = {ROLE}\nsource_profile = base\nexternal_id = 42\n[profile work]\nsso_session = corp\n\
         [profile round]\nrole_arn = {ROLE}\nsource_profile = round"
    );
    let config = files.write("config", config)?.display().to_string();
    let keys = files
        .write("keys", "[base]\naws_access_key_id = hushFILE\naws_secret_access_key = hush")?
        .display()
        .to_string();
    let variables = [("AWS_CONFIG_FILE", &*config), ("AWS_SHARED_CREDENTIALS_FILE", &*keys), KEYS[0], KEYS[1]];
    assert_assumes_the_role(
        "awsProfileName=ops",
        &variables,
        &["Credential=hushFILE/", "/eu-west-1/sts/", "ExternalId=42"],
    )?;

    let sts = Server::always(200, GRANT)?;
    for (profile, expected) in [("work", "uses SSO"), ("round", "loop of source_profile"), ("absent", "does not exist")]
    {
        assert_fails(&lag_by_iam(&format!("awsProfileName={profile}"), &sts, &variables)?, BAD_USAGE, &[expected]);
    }
    Ok(())
}

#[test]
fn a_chain_of_more_than_8_source_profiles_is_refused() -> Result<()> {
    let (files, sts) = (Files::new()?, Server::always(200, GRANT)?);
    let link = |depth: u32| format!("[profile p{depth}]\nrole_arn = {ROLE}\nsource_profile = p{}\n", depth - 1);
    let chain: String = (1..=9).map(link).collect();
    let config =
        files.write("config", chain + "[profile p0]\naws_access_key_id = hushFILE\naws_secret_access_key = hush")?;
    let variables = [("AWS_CONFIG_FILE", &*config.to_string_lossy())];
    assert_fails(&lag_by_iam("awsProfileName=p9", &sts, &variables)?, BAD_USAGE, &["loop of source_profile"]);
    lag_by_iam("awsProfileName=p8", &sts, &variables)?;
    assert!(sts.count() >= 8);
    Ok(())
}

#[test]
fn missing_or_refused_credentials_are_explained() -> Result<()> {
    let sts = Server::always(403, "<Error><Code>AccessDenied</Code><Message>hushENV may not</Message></Error>")?;
    let refused = lag_by_iam(&format!("awsRoleArn='{ROLE}'"), &sts, &KEYS)?;
    assert_fails(&refused, COULD_NOT_RUN, &["AWS STS", "HTTP 403 (AccessDenied)"]);

    let instance = Server::always(404, "")?;
    let none = lag_by_iam("", &sts, &[("AWS_EC2_METADATA_SERVICE_ENDPOINT", &instance.url)])?;
    assert_fails(&none, BAD_USAGE, &["found no AWS credentials"]);
    assert_eq!(instance.count(), 0, "the look-up is switched off");

    let nowhere = lag_by_iam("", &sts, &[KEYS[0], KEYS[1], ("AWS_REGION", "")])?;
    assert_fails(&nowhere, COULD_NOT_RUN, &["cannot tell the AWS region", "set AWS_REGION"]);
    Ok(())
}

#[test]
fn the_settings_for_aws_msk_iam_ask_for_that_mechanism() -> Result<()> {
    let properties = "sasl.mechanism=AWS_MSK_IAM\n\
        sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required;\n\
        sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler";
    let run = Client::new(TOKENS, properties)?.lag_with(|command| command.envs(KEYS))?;
    assert_fails(&run, COULD_NOT_RUN, &["does not offer AWS_MSK_IAM"]);
    Ok(())
}
