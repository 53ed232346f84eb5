//! The SASL mechanisms that kvouch speaks.

use super::options::Setting;
use crate::properties::PropertyError;

pub(super) const PLAIN: &str = "PLAIN";
pub(super) const OAUTHBEARER: &str = "OAUTHBEARER";
pub(super) const AWS_MSK_IAM: &str = "AWS_MSK_IAM";
pub(super) const MECHANISMS: [&str; 5] = [PLAIN, "SCRAM-SHA-256", "SCRAM-SHA-512", OAUTHBEARER, AWS_MSK_IAM];

pub(super) fn parse(setting: Option<Setting>) -> Result<&'static str, PropertyError> {
    let choices = format!("set sasl.mechanism to one that the cluster offers, of: {}", MECHANISMS.join(" "));
    let Some(setting) = setting else {
        let message = "sasl.mechanism is not set, which means Kerberos (GSSAPI), and kvouch does not support Kerberos";
        return Err(PropertyError::new(message).with_hint(choices));
    };
    MECHANISMS.into_iter().find(|name| name.eq_ignore_ascii_case(&setting.value)).ok_or_else(|| {
        let kerberos = setting.value.eq_ignore_ascii_case("GSSAPI");
        let cause = if kerberos { "kvouch does not support Kerberos (GSSAPI)" } else { "no such mechanism is known" };
        setting.error(cause).with_hint(choices)
    })
}
