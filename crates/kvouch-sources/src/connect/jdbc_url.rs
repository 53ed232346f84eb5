//! Turns a JDBC URL into one of ours.

use reqwest::Url;

use crate::Database;

/// None for another database than PostgreSQL, MySQL, MariaDB and SQLite. With it comes the schema that the URL chooses.
pub(super) fn database(jdbc: &str, user: Option<&str>, password: Option<&str>) -> Option<(Database, Option<String>)> {
    let location = jdbc.strip_prefix("jdbc:")?;
    if let Some(path) = location.strip_prefix("sqlite:") {
        return Some((Database::Sqlite(path.split('?').next()?.into()), None));
    }
    let mut url = Url::parse(location).ok()?;
    let settings = Vec::from_iter(url.query_pairs().into_owned());
    let setting =
        |name: &str| settings.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| &**value);
    let is_true = |name: &str| setting(name).is_some_and(|value| value != "false");
    // The password must travel as safely as the connector's does.
    let tls = match (url.scheme(), setting("sslmode")) {
        ("postgresql", mode) => mode.or(is_true("ssl").then_some("verify-full")).map(|mode| ("sslmode", mode)),
        ("mysql" | "mariadb", Some("verify-full")) => Some(("ssl-mode", "VERIFY_IDENTITY")),
        ("mysql" | "mariadb", Some("trust")) => Some(("ssl-mode", "REQUIRED")),
        ("mysql" | "mariadb", Some("disable")) => Some(("ssl-mode", "DISABLED")),
        ("mysql" | "mariadb", Some(mode)) => Some(("ssl-mode", mode)),
        ("mysql" | "mariadb", None) if is_true("verifyServerCertificate") => Some(("ssl-mode", "VERIFY_CA")),
        ("mysql" | "mariadb", None) => (is_true("requireSSL") || is_true("useSSL")).then_some(("ssl-mode", "REQUIRED")),
        _ => return None,
    };
    let schema = setting("currentSchema").and_then(|path| path.split(',').next()).map(String::from);
    // Drivers have other ways to write settings, and messages show these parts. One of them could be the password.
    let names = [url.host_str(), Some(url.path()), schema.as_deref()];
    (!names.into_iter().flatten().any(|name| name.contains(['=', ';', '&', '(', ',', '@']) || name.contains("%3D")))
        .then_some(())?;
    url.set_query(None);
    if let Some(pair) = tls {
        url.query_pairs_mut().extend_pairs([pair]);
    }
    // The library escapes every character but this one.
    let escaped = |text: &str| text.replace('%', "%25");
    if let Some(user) = user.or(setting("user")) {
        (!user.contains('=')).then_some(())?;
        url.set_username(&escaped(user)).ok()?;
    }
    if let Some(password) = password.or(setting("password")) {
        url.set_password(Some(&escaped(password))).ok()?;
    }
    Some((Database::at(url.as_str()).ok()?, schema))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_login_and_the_need_for_tls_carry_over() {
        let cases = [
            (
                "jdbc:postgresql://db/shop?ssl=true&loginTimeout=3",
                Some("p@%/"),
                "postgresql://sink:p%40%25%2F@db/shop?sslmode=verify-full",
            ),
            (
                "jdbc:mysql://db:3307/shop?password=x&requireSSL=true",
                None,
                "mysql://sink:x@db:3307/shop?ssl-mode=REQUIRED",
            ),
        ];
        for (jdbc, password, expected) in cases {
            assert!(
                database(jdbc, Some("sink"), password) == Some((Database::Server(expected.into()), None)),
                "{jdbc}"
            );
        }
    }

    #[test]
    fn a_url_that_may_have_its_password_in_a_name_is_not_taken() {
        let urls = [
            "jdbc:oracle:thin:sink/secret@db:1521:shop",
            "jdbc:mysql://(host=db,password=secret)/shop",
            "jdbc:postgresql://db/shop;password=secret",
            "jdbc:postgresql://db/shop?currentSchema=eu;password=secret",
            "jdbc:postgresql://db/shop?user=sink;password=secret",
        ];
        urls.into_iter().for_each(|url| assert!(database(url, None, None).is_none(), "{url}"));
    }
}
