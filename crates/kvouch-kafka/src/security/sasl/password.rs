//! Logging in with a user name and a password: PLAIN and SCRAM.

use rsasl::prelude::{Mechname, SASLClient, SASLConfig};

use super::exchange::Exchange;
use super::mechanism::PLAIN;
use super::options::Options;
use crate::error::{Error, Result};
use crate::properties::PropertyError;

/// What Kafka allows. Fewer would make the password cheap to guess from our proof, and more would burn our CPU.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=16384;

pub(super) struct Login {
    user: String,
    password: String,
    /// Why the password may not have been read as it was meant.
    misreading: Option<&'static str>,
}

impl Login {
    pub fn from_options(options: &mut Options, mechanism: &str) -> std::result::Result<Self, PropertyError> {
        if let Some(setting) = options.take(&["jaas:tokenauth"])
            && setting.flag()?
        {
            return Err(setting.error("kvouch does not support delegation tokens").with_hint("log in as a SCRAM user"));
        }
        let mut take = |name: &str| match options.take(&[&format!("sasl.{name}"), &format!("jaas:{name}")]) {
            Some(setting) if setting.value.contains('\0') => Err(setting.error("it must not hold a NUL character")),
            Some(setting) => Ok(setting),
            None => Err(PropertyError::new(format!("{mechanism} needs a {name}"))
                .with_hint(format!("set sasl.{name}, or {name}=\"…\" in sasl.jaas.config"))),
        };
        let (user, password) = (take("username")?, take("password")?);
        Ok(Self { user: user.value, misreading: password.misreading(), password: password.value })
    }

    pub async fn log_in(&self, exchange: &mut Exchange<'_>) -> Result<String> {
        let (peer, mechanism, user) = (exchange.peer(), exchange.mechanism, self.user.escape_debug());
        let refused = |_: &str| {
            let scram = format!("; the user needs a credential for {mechanism} in particular");
            Error::security(
                format!("{peer} refused the {mechanism} login of {user}: wrong user name or password"),
                match self.misreading {
                    Some(why) => format!("check the password: {why}"),
                    None => format!("check both{}", if mechanism == PLAIN { "" } else { &scram }),
                },
            )
        };
        if mechanism == PLAIN {
            exchange.send(format!("\0{}\0{}", self.user, self.password).into(), refused).await?;
        } else {
            self.scram(exchange, refused).await?;
        }
        Ok(format!("as {user}"))
    }

    /// Kafka hashes a password as it is, without SASLprep, and so does `rsasl`.
    async fn scram(&self, exchange: &mut Exchange<'_>, refused: impl Fn(&str) -> Error) -> Result<()> {
        let (peer, mechanism) = (exchange.peer(), exchange.mechanism);
        let broken = |what: &str| {
            Error::security(
                format!("{mechanism} with {peer} failed: {what}"),
                "check that this address is the real broker's",
            )
        };
        let start = || {
            let config = SASLConfig::with_credentials(None, self.user.clone(), self.password.clone()).ok()?;
            let name = Mechname::parse(mechanism.as_bytes()).ok()?;
            let (mut session, mut first) = (SASLClient::new(config).start_suggested(&[name]).ok()?, Vec::new());
            session.step(None, &mut first).ok().map(|_| (session, first))
        };
        let (mut session, first) = start().ok_or_else(|| broken("it could not be started"))?;
        let challenge = exchange.send(first, &refused).await?;
        if !has_allowed_iterations(&challenge) {
            return Err(broken("the broker asks for a number of iterations that Kafka does not allow"));
        }
        let mut proof = Vec::new();
        session.step(Some(&challenge), &mut proof).map_err(|_| broken("the broker's challenge is malformed"))?;
        let signature = exchange.send(proof, &refused).await?;
        match session.step(Some(&signature), &mut Vec::new()) {
            Ok(state) if state.is_finished() => Ok(()),
            _ => Err(broken("the broker did not prove that it knows the password")),
        }
    }
}

fn has_allowed_iterations(challenge: &[u8]) -> bool {
    let challenge = String::from_utf8_lossy(challenge);
    let counts: Vec<&str> = challenge.split(',').filter_map(|field| field.strip_prefix("i=")).collect();
    matches!(counts[..], [count] if count.parse().is_ok_and(|count| ITERATIONS.contains(&count)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iterations_are_held_to_what_kafka_allows() {
        for (count, fair) in [
            ("4096", true),
            ("16384", true),
            ("1", false),
            ("4000000000", false),
            ("x", false),
            ("9999999,i=4096", false),
        ] {
            assert_eq!(has_allowed_iterations(format!("r=abc,s=c2FsdA==,i={count}").as_bytes()), fair, "{count}");
        }
    }
}
