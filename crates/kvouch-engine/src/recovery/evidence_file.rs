//! RELEASED FORMAT: the evidence as a file, with the digest and the signature that show whether it has been changed.

use kvouch_core::check_evidence::CheckEvidence;
use kvouch_core::recovery::Evidence;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::secret::sha256;
use super::signing::{PublicKey, Signature, SigningKey};
use super::unique_keys::UniqueKeys;
use super::{RecoveryError, damaged};

const FORMAT: &str = "kvouch-evidence";
const CHECK_FORMAT: &str = "kvouch-check-evidence";
const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum EvidenceError {
    #[error("it is not JSON: {0}")]
    NotJson(serde_json::Error),
    #[error("it has been changed: {0}")]
    RepeatedKey(serde_json::Error),
    #[error("it is not kvouch's evidence, which `--evidence` writes")]
    Foreign,
    #[error("its version is {0}, and this kvouch knows up to {VERSION}")]
    TooNew(u64),
    #[error("its evidence is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
}

impl From<EvidenceError> for RecoveryError {
    fn from(error: EvidenceError) -> Self {
        damaged("evidence", error)
    }
}

/// What `--evidence` writes.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EvidenceFile {
    /// `kvouch-evidence` for a recovery. With `kvouch-check-evidence`, `evidence` is that of one `reconcile`, `diff` or `audit`.
    format: String,
    /// 1.
    version: u32,
    /// The digest of `evidence`, with its keys sorted and without white space.
    pub sha256: String,
    /// Covers `format`, `version` and `sha256`, with a space between them. It takes a `recovery.signing_key`, and a run has it only once it is closed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    signature: Option<Signature>,
    // The evidence is kept as it was written, so that the digest covers what this release does not know too.
    #[schemars(with = "Evidence")]
    evidence: Value,
}

impl EvidenceFile {
    pub(super) fn new(evidence: &Evidence, key: Option<&SigningKey>) -> Self {
        Self::sealed(FORMAT, evidence, key)
    }

    pub fn of_check(evidence: &CheckEvidence, key: Option<&SigningKey>) -> Self {
        Self::sealed(CHECK_FORMAT, evidence, key)
    }

    fn sealed(format: &str, evidence: &impl Serialize, key: Option<&SigningKey>) -> Self {
        let mut evidence = serde_json::to_value(evidence).unwrap_or_default();
        evidence.sort_all_objects();
        let sha256 = sha256(evidence.to_string().as_bytes());
        let unsigned = Self { format: format.into(), version: VERSION, sha256, signature: None, evidence };
        Self { signature: key.map(|key| key.sign(unsigned.signed_text().as_bytes())), ..unsigned }
    }

    /// The format's name keeps a signature that the key made for another purpose from passing as this one.
    fn signed_text(&self) -> String {
        format!("{} {} {}", self.format, self.version, self.sha256)
    }

    /// The fingerprint of the key that has signed its digest.
    pub fn signed_with(&self) -> Option<String> {
        Some(self.signature.as_ref()?.signer(self.signed_text().as_bytes())?.fingerprint)
    }

    pub fn parse(text: &str) -> Result<Self, EvidenceError> {
        let mut file: Value = serde_json::from_str(text).map_err(EvidenceError::NotJson)?;
        serde_json::from_str::<UniqueKeys>(text).map_err(EvidenceError::RepeatedKey)?;
        file.sort_all_objects();
        match file["version"].as_u64() {
            _ if file["format"] != FORMAT && file["format"] != CHECK_FORMAT => Err(EvidenceError::Foreign),
            Some(version) if version > VERSION.into() => Err(EvidenceError::TooNew(version)),
            _ => Ok(serde_json::from_value(file)?),
        }
    }

    pub(super) fn is_intact(&self) -> bool {
        sha256(self.evidence.to_string().as_bytes()) == self.sha256
    }

    pub fn open(&self) -> Result<Evidence, EvidenceError> {
        Ok(Evidence::deserialize(&self.evidence)?)
    }

    /// Checks the digest and the signature, and that the evidence agrees with itself.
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
            // This holds for an open run too, since whoever removed the signature could make the run look open.
            (None, Some(trusted)) => Some(format!(
                "it has no signature by the trusted key {}: that was removed, or it was made without a key, or its run is open. \
                 `--no-key` checks all else",
                trusted.fingerprint
            )),
            _ => None,
        };
        let of_check = (self.format == CHECK_FORMAT).then(|| CheckEvidence::deserialize(&self.evidence));
        let contradictions = match &of_check {
            Some(Ok(evidence)) => evidence.flaws(),
            Some(Err(why)) => vec![format!("its evidence is malformed: {why}")],
            None => evidence.as_ref().map_or_else(|why| vec![why.to_string()], Evidence::flaws),
        };
        Verification {
            evidence: evidence.ok().filter(|_| of_check.is_none()),
            of_check: of_check.and_then(Result::ok),
            sha256: self.sha256.clone(),
            signed_with,
            is_signer_checked: trusted.is_some(),
            flaws: changed.into_iter().chain(ill_signed).chain(contradictions).collect(),
        }
    }
}

pub struct Verification {
    /// It is that of a recovery or of a check, unless it is malformed.
    pub evidence: Option<Evidence>,
    pub of_check: Option<CheckEvidence>,
    pub sha256: String,
    /// The fingerprint of the key that has signed that digest.
    pub signed_with: Option<String>,
    /// Whether that key had to be one that the caller trusts.
    pub is_signer_checked: bool,
    /// Sound evidence has none.
    pub flaws: Vec<String>,
}
