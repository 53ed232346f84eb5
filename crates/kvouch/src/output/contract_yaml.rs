//! A contract as the text of its file.

use std::fmt::Write;

use kvouch_core::recovery::Contract;
use serde_json::Value;

/// As YAML, of which JSON's texts and lists are a part.
pub fn contract_text(contract: &Contract) -> String {
    fn write(out: &mut String, value: &Value, indent: usize) {
        let mut fields: Vec<_> = value.as_object().into_iter().flatten().collect();
        let place = |key: &str| {
            ["id", "reason", "owner", "run_type", "deadline", "consumer_group", "source", "cluster", "topic"]
                .iter()
                .position(|first| *first == key)
        };
        fields.sort_by_key(|(key, _)| place(key).unwrap_or(usize::MAX));
        for (key, value) in fields {
            write!(out, "{:indent$}{key}:", "").ok();
            match value {
                Value::Object(_) => {
                    out.push('\n');
                    write(out, value, indent + 2);
                }
                Value::Array(ranges) if key == "offsets" => {
                    out.push('\n');
                    for range in ranges {
                        writeln!(
                            out,
                            "{:indent$}  - {{ partition: {}, from: {}, to: {} }}",
                            "", range["partition"], range["from"], range["to"]
                        )
                        .ok();
                    }
                }
                _ => _ = writeln!(out, " {value}"),
            }
        }
    }
    let mut out = String::new();
    write(&mut out, &serde_json::json!({ "recovery_run": contract }), 0);
    out
}

pub fn draft_text(contract: &Contract) -> String {
    format!(
        "# Name the source of truth, and add checks of the state, before you run `kvouch recovery plan` on this.\n{}",
        contract_text(contract)
    )
}
