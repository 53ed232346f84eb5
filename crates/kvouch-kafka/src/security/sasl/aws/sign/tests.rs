//! Signatures against values that AWS published, or that its Python SDK computed.

use serde_json::json;

use super::*;

/// The keys and the time of AWS's signing test suite, which the `aws-sigv4` crate ships in `aws-signing-test-suite/v4`.
fn example(token: Option<&str>) -> (Credentials, SystemTime) {
    let secret = "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY";
    let at = SystemTime::UNIX_EPOCH + Duration::from_secs(1_440_938_160);
    (Credentials::new("AKIDEXAMPLE", secret, token.map(str::to_owned), None, "test"), at)
}

#[test]
fn presigning_matches_the_vectors_of_aws() {
    let token = Some("6e86291e8372ff2a2260956d9b8aae1d763fbf315fa00fa31553b73ebf194267");
    for (case, query, token, signature) in [
        ("get-vanilla", "", None, "e93c787ed7f371d5c6b165c1b38ede9550f4dce4144713e844b25b7192d3865d"),
        (
            "get-vanilla-empty-query-key",
            "?Param1=value1",
            None,
            "49096700cbbaa5753443850f40df10f904fc2fdb544dc9512203cc77c471a9de",
        ),
        (
            "get-vanilla-with-session-token",
            "",
            token,
            "7ff2b50b376cb4d151970630573d6291dc128cc5c2a12ffb237f73cc53f67b6c",
        ),
    ] {
        let ((keys, at), url) = (example(token), format!("https://example.amazonaws.com/{query}"));
        let signed = presign(&keys, &url, ("service", "us-east-1"), Duration::from_secs(3600), at).unwrap();
        assert!(signed.contains(&("X-Amz-Signature", signature.into())), "{case}: {signed:?}");
    }
}

// The signatures below are from botocore 1.43.11: `SigV4QueryAuth` on the same requests.

#[test]
fn the_payload_of_aws_msk_iam_has_the_fields_of_the_java_client() {
    let ((keys, at), host) = (example(Some("a+b/c=")), "b-1.demo.kafka.us-east-1.amazonaws.com");
    let expected = json!({
        "version": "2020_10_22",
        "host": host,
        "user-agent": USER_AGENT,
        "action": "kafka-cluster:Connect",
        "x-amz-algorithm": "AWS4-HMAC-SHA256",
        "x-amz-credential": "AKIDEXAMPLE/20150830/us-east-1/kafka-cluster/aws4_request",
        "x-amz-date": "20150830T123600Z",
        "x-amz-expires": "900",
        "x-amz-security-token": "a+b/c=",
        "x-amz-signedheaders": "host",
        "x-amz-signature": "c9cc87016c245733aff8a6f6c6003bcd5649fec6e62e939082b60930a01225ac",
    });
    assert_eq!(payload(&keys, host, "us-east-1", at).unwrap(), expected);
}

#[test]
fn a_bearer_token_is_a_presigned_url_that_ends_with_its_credentials() {
    let (keys, at) = example(Some("a+b/c="));
    let url_of = |keys| {
        String::from_utf8(URL_SAFE_NO_PAD.decode(bearer_token(keys, "us-east-1", at).unwrap()).unwrap()).unwrap()
    };
    let url = url_of(&keys);
    assert!(url.starts_with("https://kafka.us-east-1.amazonaws.com/?Action=kafka-cluster%3AConnect&"), "{url}");
    for field in [
        "X-Amz-Security-Token=a%2Bb%2Fc%3D",
        "X-Amz-Signature=625029bfb2b6d67578a0b0cbbe2034d49f3724a9bc0222a8ae14e08f94dd1e27",
    ] {
        assert!(url.split('&').any(|one| one == field), "{url}");
    }
    let ending = Credentials::new("id", "key", None, Some(at + Duration::from_secs(120)), "test");
    assert!(url_of(&ending).contains("&X-Amz-Expires=120&"));
}

#[test]
fn credentials_with_a_line_break_are_refused_before_signing() {
    let (keys, at) = example(Some("a\nb"));
    assert!(bearer_token(&keys, "us-east-1", at).is_err());
}
