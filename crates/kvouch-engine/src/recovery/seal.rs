//! The evidence as a file, with the digest and the signature that show whether it has been changed.

use kvouch_core::recovery::Evidence;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::secret::sha256;
use super::signing::Signature;
use super::unique_keys::UniqueKeys;
use super::{SigningKey, json};

const FORMAT: &str = "kvouch-evidence";
const VERSION: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "EvidenceFile")]
pub struct Sealed {
    format: String,
    version: u32,
    /// Of `evidence`, with its keys sorted and without white space.
    pub sha256: String,
    /// Of `format`, `version` and `sha256`, with a space between them. Only a run that was closed with a key has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) signature: Option<Signature>,
    // It is kept as it was written, so that the digest covers what this release does not know too.
    #[schemars(with = "Evidence")]
    evidence: Value,
}

impl Sealed {
    pub(super) fn new(evidence: &Evidence, key: Option<&SigningKey>) -> Self {
        let mut evidence = serde_json::to_value(evidence).unwrap_or_default();
        evidence.sort_all_objects();
        let sha256 = sha256(json(&evidence).as_bytes());
        let unsigned = Self { format: FORMAT.into(), version: VERSION, sha256, signature: None, evidence };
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

    pub fn parse(text: &str) -> Result<Self, String> {
        let mut file: Value = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
        serde_json::from_str::<UniqueKeys>(text).map_err(|error| format!("it has been changed: {error}"))?;
        file.sort_all_objects();
        match file["version"].as_u64() {
            _ if file["format"] != FORMAT => {
                Err("it is not kvouch's evidence, which `recovery verdict --evidence` writes".into())
            }
            Some(version) if version > VERSION.into() => {
                Err(format!("its version is {version}, and this kvouch knows up to {VERSION}"))
            }
            _ => serde_json::from_value(file).map_err(|error| error.to_string()),
        }
    }

    pub(super) fn is_intact(&self) -> bool {
        sha256(json(&self.evidence).as_bytes()) == self.sha256
    }

    pub fn open(&self) -> Result<Evidence, String> {
        Evidence::deserialize(&self.evidence).map_err(|error| format!("its evidence is malformed: {error}"))
    }
}
