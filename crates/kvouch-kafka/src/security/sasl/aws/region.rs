//! The names of AWS regions.

pub(super) fn region_in(host: &str) -> Option<&str> {
    let host = host.trim_end_matches('.');
    let rest =
        [".amazonaws.com", ".amazonaws.com.cn", ".api.aws"].iter().find_map(|suffix| host.strip_suffix(suffix))?;
    // A load balancer's name may have the region before its last label.
    rest.rsplit('.').take(2).find(|label| is_region(label))
}

/// A region becomes part of a host name, so it must be no more than a label.
pub(super) fn is_region(text: &str) -> bool {
    let is_label = text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    is_label && text.matches('-').count() >= 2 && text.ends_with(|c: char| c.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_is_read_from_a_brokers_name() {
        for (host, region) in [
            ("b-1.demo.abc123.c2.kafka.eu-west-1.amazonaws.com", Some("eu-west-1")),
            ("boot-x.c1.kafka-serverless.us-gov-west-1.amazonaws.com.", Some("us-gov-west-1")),
            ("b-2.demo.c3.kafka.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("kafka.eu-west-1.example.com", None),
            ("s3.amazonaws.com", None),
        ] {
            assert_eq!(region_in(host), region, "{host}");
        }
    }
}
