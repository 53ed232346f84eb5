//! Each way in which TLS fails is named, and no secret is printed.

use std::net::TcpListener;

use anyhow::Result;

use super::TRUST;
use super::fixture::{assert_fails, fixture};
use crate::harness::{BAD_USAGE, COULD_NOT_RUN, lag, run};

const ANY_NAME: &str = "ssl.endpoint.identification.algorithm=none";

#[test]
fn an_untrusted_certificate_is_refused() -> Result<()> {
    let tls = fixture();
    let phrases = ["is not trusted", "CN=Test CA", "the system's roots", "hint:", "ssl.truststore.location"];
    assert_fails(&tls.lag("trusted", "")?, COULD_NOT_RUN, &phrases);
    // The impostor has the authority's name and another key. Without the name check, the chain must still count.
    for listener in ["trusted", "misnamed", "version1", "selfsigned"] {
        for authority in ["stranger", "impostor"] {
            let run = tls.lag(listener, &format!("ssl.ca.location={authority}.crt\n{ANY_NAME}"))?;
            assert_fails(&run, COULD_NOT_RUN, &["is not trusted", "ssl.ca.location"]);
        }
    }
    Ok(())
}

#[test]
fn a_certificate_out_of_date_or_revoked_is_refused() -> Result<()> {
    for (listener, lines, phrase) in [
        ("expired", TRUST, "expired at 2021-01-01T00:00:00Z"),
        ("expired", "ssl.ca.location=expired.crt", "expired at 2021-01-01T00:00:00Z"),
        ("early", TRUST, "is not valid until 2098-01-01T00:00:00Z"),
        ("revoked", "ssl.ca.location=ca.crt\nssl.crl.location=ca.crl", "is revoked"),
    ] {
        assert_fails(&fixture().lag(listener, &format!("{lines}\n{ANY_NAME}"))?, COULD_NOT_RUN, &[phrase, "hint:"]);
    }
    Ok(())
}

#[test]
fn a_wrong_host_name_is_refused_with_the_names_that_would_do() -> Result<()> {
    let tls = fixture();
    let phrases = ["is not for 127.0.0.1", "kafka.example", "192.0.2.1", "ssl.endpoint.identification.algorithm"];
    assert_fails(&tls.lag("misnamed", TRUST)?, COULD_NOT_RUN, &phrases);
    assert_fails(&tls.lag("misnamed", "ssl.ca.location=misnamed.crt")?, COULD_NOT_RUN, &phrases);
    assert_fails(&tls.lag("version1", TRUST)?, COULD_NOT_RUN, &["no subject alternative name", "CN=version1"]);
    // Its common name is localhost, which does not count beside a host among the alternative names.
    let by_name = tls.address("misnamed")?.replace("127.0.0.1", "localhost");
    assert_fails(&run(&mut tls.command(&by_name, &format!("-X {TRUST}")))?, COULD_NOT_RUN, &["is not for localhost"]);
    Ok(())
}

#[test]
fn a_missing_or_rejected_client_certificate_is_named() -> Result<()> {
    let own = |name| format!("ssl.certificate.location={name}.crt\nssl.key.location={name}.key");
    for protocol in ["TLSv1.3", "TLSv1.2"] {
        for (lines, phrases) in [
            (String::new(), ["requires a client certificate", "ssl.keystore.location"]),
            (own("stranger"), ["rejected our client certificate", "CN=Stranger"]),
            (own("expired"), ["rejected our client certificate", "expired at 2021-01-01"]),
        ] {
            let run = fixture().lag("mutual", &format!("{TRUST}\nssl.protocol={protocol}\n{lines}"))?;
            assert_fails(&run, COULD_NOT_RUN, &phrases);
        }
    }
    Ok(())
}

#[test]
fn the_wrong_kind_of_port_is_named() -> Result<()> {
    let tls = fixture();
    assert_fails(&tls.lag("plaintext", TRUST)?, COULD_NOT_RUN, &["expects plain text", "PLAINTEXT"]);
    assert_fails(&lag(tls.address("trusted")?, "")?, COULD_NOT_RUN, &["expects TLS", "SASL_SSL"]);
    Ok(())
}

#[test]
fn a_port_that_only_hangs_up_is_not_taken_for_a_plain_one() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?.to_string();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let run = run(&mut fixture().command(&address, ""))?;
    assert_fails(&run, COULD_NOT_RUN, &["closed the connection during the TLS handshake"]);
    Ok(())
}

#[test]
fn no_shared_version_or_suite_is_named() -> Result<()> {
    for (lines, phrase) in [
        ("ssl.enabled.protocols=TLSv1.3", "shares no version of TLS"),
        ("ssl.cipher.suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", "refused the TLS handshake"),
    ] {
        assert_fails(&fixture().lag("old", &format!("{TRUST}\n{lines}"))?, COULD_NOT_RUN, &[phrase]);
    }
    Ok(())
}

#[test]
fn bad_settings_are_named_and_their_secrets_are_not() -> Result<()> {
    let tls = fixture();
    let pasted_key = format!("ssl.key.location={}", tls.inline("client.key", " ")?);
    // Spaces part the lines of a file.
    let rows = [
        ("ssl.truststore.location=trust.jks ssl.truststore.password=bad-hush", "ssl.truststore.password is wrong"),
        ("ssl.truststore.location=trust.p12 ssl.truststore.password=bad-hush", "ssl.truststore.password is wrong"),
        ("ssl.truststore.location=trust.p12", "set ssl.truststore.password"),
        ("ssl.truststore.location=cut.jks", "damaged or cut off"),
        ("ssl.truststore.location=absent.jks", "cannot read absent.jks"),
        ("ssl.truststore.location=ca.cnf", "not PEM, PKCS#12 or JKS"),
        ("ssl.ca.location=client.key", "holds no certificate"),
        ("ssl.keystore.location=client.p12 ssl.keystore.password=bad-hush", "ssl.keystore.password is wrong"),
        ("ssl.keystore.location=client.jks", "set ssl.keystore.password"),
        ("ssl.keystore.location=client.jks ssl.keystore.password=store-hush", "set ssl.key.password"),
        ("ssl.key.location=aes.key ssl.key.password=bad-hush", "ssl.key.password does not unlock"),
        ("ssl.key.location=java.key ssl.key.password=bad-hush", "ssl.key.password does not unlock"),
        ("ssl.key.location=traditional.key ssl.key.password=key-hush", "openssl pkcs8 -topk8"),
        ("ssl.key.location=client.key ssl.certificate.location=broker.crt", "no certificate belongs to this key"),
        ("ssl.certificate.location=client.crt", "needs its key"),
        ("ssl.key.pem=key-hush", "not PEM text"),
        ("ssl.protocol=TLSv1.1", "write TLSv1.2 or TLSv1.3"),
        ("ssl.enabled.protocols=TLSv1", "list TLSv1.2, TLSv1.3 or both"),
        ("ssl.cipher.suites=HIGH:!aNULL", "classes or operators"),
        ("ssl.cipher.suites=TLS_RSA_WITH_AES_128_CBC_SHA", "offers none of these suites"),
        ("ssl.crl.location=ca.crt", "no revocation list"),
        ("ssl.keystore.type=PKCS11", "can't honour"),
        ("ssl.curves.list=P-256", "can't honour"),
    ];
    let rows = rows.map(|(lines, phrase)| (lines.replace(' ', "\n"), phrase));
    for (lines, phrase) in rows.into_iter().chain([(pasted_key, "cannot read it as a path")]) {
        assert_fails(&tls.lag_with("trusted", &lines, "-vv")?, BAD_USAGE, &["client.properties:", phrase]);
    }
    Ok(())
}
