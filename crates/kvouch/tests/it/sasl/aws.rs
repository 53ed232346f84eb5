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
const FAR_OFF: &str = "2999-01-01T00:00:00Z";
/// Where `aws sso login` keeps the token of the session `corp`: the name is the SHA-1 of "corp".
const SSO_CACHE: &str = ".aws/sso/cache/ee0bfd2552fbd840c02cc48b6e823320543c450f.json";

/// STS's answer to `action`.
fn grant(action: &str) -> String {
    format!(
        "<{action}Response><{action}Result><Credentials><AccessKeyId>hushROLE</AccessKeyId>\
         <SecretAccessKey>hush</SecretAccessKey><SessionToken>hush</SessionToken><Expiration>{FAR_OFF}</Expiration>\
         </Credentials></{action}Result></{action}Response>"
    )
}

/// The answer of a container's agent, or of the instance metadata service.
fn machine_keys(id: &str) -> String {
    json!({ "AccessKeyId": id, "SecretAccessKey": "hush", "Token": "hush-t", "Expiration": FAR_OFF }).to_string()
}

/// A home folder whose `~/.aws/config` holds `config`.
fn home_with(config: &str) -> Result<(Files, String)> {
    let files = Files::new()?;
    std::fs::create_dir_all(files.path(".aws/sso/cache"))?;
    files.write(".aws/config", config)?;
    let home = files.path("").display().to_string();
    Ok((files, home))
}

/// The profile `work` logs in by SSO, and `ops` assumes a role with it.
fn sso_home() -> Result<(Files, String)> {
    home_with(&format!(
        "[profile ops]\nrole_arn = {ROLE}\nsource_profile = work\n\
         [profile work]\nsso_session = corp\nsso_account_id = 123456789012\nsso_role_name = oncall\n\
         [sso-session corp]\nsso_region = us-east-2\nsso_start_url = https://corp.invalid/start"
    ))
}

fn sso_portal() -> Result<Server> {
    let keys = json!({ "accessKeyId": "hushSSO", "secretAccessKey": "hush", "sessionToken": "hush-t" });
    Server::always(200, json!({ "roleCredentials": keys }))
}

/// Every endpoint of AWS is `sts`, unless `variables` name another stand-in for it.
fn lag_by_iam(options: &str, sts: &Server, variables: &[(&str, &str)]) -> Result<Run> {
    let properties = format!(
        "sasl.mechanism=OAUTHBEARER\n\
         sasl.jaas.config={SECURITY}.oauthbearer.OAuthBearerLoginModule required {options};\n\
         sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler\n\
         sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler"
    );
    Client::new(TOKENS, &properties)?.lag_with(|command| {
        let endpoints = ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_STS", "AWS_EC2_METADATA_SERVICE_ENDPOINT"];
        command
            .env("AWS_REGION", "eu-west-1")
            .envs(endpoints.map(|name| (name, &sts.url)))
            .envs(variables.iter().copied())
    })
}

fn assert_assumes_the_role(options: &str, variables: &[(&str, &str)], request: &[&str]) -> Result<()> {
    let action = request.iter().find_map(|part| part.strip_prefix("Action=")).unwrap_or("AssumeRole");
    let sts = Server::always(200, grant(action))?;
    let run = lag_by_iam(options, &sts, variables)?;
    assert_fails(&run, COULD_NOT_RUN, &[&format!("refused the AWS credentials from the role {ROLE}")]);
    sts.assert_asked_once(&[request, &["RoleArn=arn%3Aaws%3Aiam%3A%3A123456789012%3Arole%2Freader"]].concat());
    Ok(())
}

#[test]
fn a_role_is_assumed_with_keys_from_variables_or_a_container() -> Result<()> {
    let options = format!("awsRoleArn='{ROLE}' awsRoleSessionName=ops awsStsRegion=us-west-2 awsDebugCreds=true");
    assert_assumes_the_role(&options, &KEYS, &["Credential=hushENV/", "/us-west-2/sts/", "RoleSessionName=ops"])?;

    let agent = Server::always(200, machine_keys("hushPOD"))?;
    let url = format!("{}/v1/credentials", agent.url);
    let variables = [("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*url), ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "hush-pod")];
    assert_assumes_the_role(&options, &variables, &["Credential=hushPOD/", "x-amz-security-token: hush-t"])?;
    agent.assert_asked_once(&["GET /v1/credentials ", "authorization: hush-pod"]);
    Ok(())
}

#[test]
fn a_refusal_by_a_containers_agent_shows_neither_its_path_nor_its_words() -> Result<()> {
    let agent = Server::always(403, "<Code>hushPod</Code>")?;
    let url = format!("{}/hush-path", agent.url);
    let variables = [("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*url), ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "hushPod")];
    assert_fails(&lag_by_iam("", &agent, &variables)?, COULD_NOT_RUN, &["the container's endpoint", "HTTP 403"]);
    Ok(())
}

#[test]
fn an_instances_role_is_read_with_a_session_token() -> Result<()> {
    let answers = ["hush-ticket".into(), "web".into(), machine_keys("hushEC2")];
    let instance = Server::start(move |earlier| (200, answers[earlier % 3].clone()))?;
    let variables = [("AWS_EC2_METADATA_SERVICE_ENDPOINT", &*instance.url), ("AWS_EC2_METADATA_DISABLED", "false")];
    assert_assumes_the_role(&format!("awsRoleArn='{ROLE}'"), &variables, &["Credential=hushEC2/"])?;
    instance.assert_asked(&[
        &["PUT /latest/api/token ", "x-aws-ec2-metadata-token-ttl-seconds: "],
        &["GET /latest/meta-data/iam/security-credentials/ ", "x-aws-ec2-metadata-token: hush-ticket"],
        &["GET /latest/meta-data/iam/security-credentials/web ", "x-aws-ec2-metadata-token: hush-ticket"],
    ]);
    Ok(())
}

#[test]
fn a_credential_process_gives_keys() -> Result<()> {
    let keys =
        json!({ "Version": 1, "AccessKeyId": "hushPROCESS", "SecretAccessKey": "hush", "SessionToken": "hush-t" });
    let (_files, home) = home_with(&format!("[default]\ncredential_process = echo '{keys}'"))?;
    let request = ["Credential=hushPROCESS/", "x-amz-security-token: hush-t"];
    assert_assumes_the_role(&format!("awsRoleArn='{ROLE}'"), &[("HOME", &home)], &request)
}

#[test]
fn a_credential_process_that_fails_is_not_quoted_and_no_other_source_stands_in() -> Result<()> {
    for command in ["echo hush >&2 && false", "echo hush-not-json"] {
        let (_files, home) = home_with(&format!("[default]\ncredential_process = {command}"))?;
        let agent = Server::always(200, machine_keys("hushPOD"))?;
        let run = lag_by_iam("", &agent, &[("HOME", &home), ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &agent.url)])?;
        assert_fails(
            &run,
            COULD_NOT_RUN,
            &["cannot get AWS credentials from the profile default", "credential_process"],
        );
        assert_eq!(agent.count(), 0, "{command}");
    }
    Ok(())
}

#[test]
fn an_sso_login_gives_keys() -> Result<()> {
    let ((files, home), portal) = (sso_home()?, sso_portal()?);
    files.write(SSO_CACHE, json!({ "accessToken": "hush-sso", "expiresAt": FAR_OFF }).to_string())?;
    let variables = [("HOME", &*home), ("AWS_ENDPOINT_URL_SSO", &portal.url)];
    assert_assumes_the_role("awsProfileName=ops", &variables, &["Credential=hushSSO/"])?;
    portal.assert_asked_once(&["role_name=oncall", "account_id=123456789012", "x-amz-sso_bearer_token: hush-sso"]);
    Ok(())
}

#[test]
fn an_expired_sso_token_is_refreshed() -> Result<()> {
    let ((files, home), portal) = (sso_home()?, sso_portal()?);
    let expired = json!({
        "accessToken": "hush-old", "expiresAt": "2001-01-01T00:00:00Z", "refreshToken": "hush-refresh",
        "clientId": "id", "clientSecret": "hush", "registrationExpiresAt": FAR_OFF,
    });
    files.write(SSO_CACHE, expired.to_string())?;
    let oidc = Server::always(200, json!({ "accessToken": "hush-new", "expiresIn": 3600 }))?;
    let variables = [("HOME", &*home), ("AWS_ENDPOINT_URL_SSO", &portal.url), ("AWS_ENDPOINT_URL_SSO_OIDC", &oidc.url)];
    assert_assumes_the_role("awsProfileName=ops", &variables, &["Credential=hushSSO/"])?;
    oidc.assert_asked_once(&["POST /token ", "hush-refresh"]);
    portal.assert_asked_once(&["x-amz-sso_bearer_token: hush-new"]);
    Ok(())
}

#[test]
fn a_missing_or_revoked_sso_login_says_to_log_in() -> Result<()> {
    let ((files, home), portal) = (sso_home()?, Server::always(401, json!({ "message": "hush-sso is revoked" }))?);
    let lag = || lag_by_iam("awsProfileName=work", &portal, &[("HOME", &home)]);
    assert_fails(&lag()?, COULD_NOT_RUN, &["from the profile work", "aws sso login"]);
    assert_eq!(portal.count(), 0);
    files.write(SSO_CACHE, json!({ "accessToken": "hush-sso", "expiresAt": FAR_OFF }).to_string())?;
    assert_fails(&lag()?, COULD_NOT_RUN, &["from the profile work", "HTTP 401", "aws sso login"]);
    Ok(())
}

#[test]
fn a_malformed_profile_is_named_by_its_line_and_not_quoted() -> Result<()> {
    let ((_files, home), sts) = (home_with("[default]\naws_secret_access_key hush")?, Server::always(404, "")?);
    assert_fails(&lag_by_iam("", &sts, &[("HOME", &home)])?, BAD_USAGE, &["cannot read the AWS profiles", "line 2"]);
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
fn a_named_profile_beats_variables_and_an_unusable_one_is_refused() -> Result<()> {
    let files = Files::new()?;
    let config = format!(
        "[profile ops]\nrole_arn = {ROLE}\nsource_profile = base\nexternal_id = 42\n\
         [profile work]\nrole_arn = {ROLE}\nsource_profile = base\nmfa_serial = 7\n\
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

    let sts = Server::always(200, grant("AssumeRole"))?;
    for (profile, expected) in [("work", "uses MFA"), ("round", "loop of source_profile"), ("absent", "does not exist")]
    {
        assert_fails(&lag_by_iam(&format!("awsProfileName={profile}"), &sts, &variables)?, BAD_USAGE, &[expected]);
    }
    Ok(())
}

#[test]
fn a_chain_of_more_than_8_source_profiles_is_refused() -> Result<()> {
    let (files, sts) = (Files::new()?, Server::always(200, grant("AssumeRole"))?);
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
    assert_fails(
        &refused,
        COULD_NOT_RUN,
        &[&format!("from the role {ROLE}: AWS at {} answered HTTP 403 (AccessDenied)", sts.url)],
    );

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
    let aws = Server::always(404, "")?;
    let run =
        Client::new(TOKENS, properties)?.lag_with(|command| command.envs(KEYS).env("AWS_ENDPOINT_URL", &aws.url))?;
    assert_fails(&run, COULD_NOT_RUN, &["does not offer AWS_MSK_IAM"]);
    Ok(())
}
