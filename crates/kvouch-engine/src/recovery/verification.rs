//! Checks a file of evidence: its digest, its signature, and that it agrees with itself.

use kvouch_core::recovery::Evidence;

use super::{PublicKey, Sealed};

pub struct Verification {
    pub evidence: Option<Evidence>,
    pub sha256: String,
    /// The fingerprint of the key that has signed that digest.
    pub signed_with: Option<String>,
    /// Whether that key had to be one that the caller trusts.
    pub is_signer_checked: bool,
    /// It is sound if there are none.
    pub flaws: Vec<String>,
}

impl Sealed {
    pub fn verify(&self, trusted: Option<&PublicKey>) -> Verification {
        let (evidence, signed_with) = (self.open(), self.signed_with());
        let changed =
            (!self.is_intact()).then(|| "it has been changed since it was written: its SHA-256 differs".into());
        let ill_signed = match (&signed_with, trusted) {
            (None, _) if self.signature.is_some() => {
                Some("it has been changed since it was signed: its signature does not fit".into())
            }
            (Some(signer), Some(trusted)) if *signer != trusted.fingerprint => Some(format!(
                "it is signed with the key {signer}, and not with the trusted key {}",
                trusted.fingerprint
            )),
            // Also if it says that its run was open, as whoever took the signature off could make it say.
            (None, Some(trusted)) => Some(format!(
                "it has no signature by the trusted key {}: that was removed, or its run was not closed with a key. \
                 `--no-key` checks all else",
                trusted.fingerprint
            )),
            _ => None,
        };
        let contradictions = evidence.as_ref().map_or_else(|why| vec![why.clone()], Evidence::flaws);
        Verification {
            evidence: evidence.ok(),
            sha256: self.sha256.clone(),
            signed_with,
            is_signer_checked: trusted.is_some(),
            flaws: changed.into_iter().chain(ill_signed).chain(contradictions).collect(),
        }
    }
}
