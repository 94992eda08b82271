//! The Hub's addresses, and which of them may be given the token.

use url::{Host, Url};

/// Where `file` of `model` is. A revision is one segment even if it has slashes, as `refs/pr/1` does.
pub(super) fn of_file(endpoint: &Url, model: &str, revision: &str, file: &str) -> Url {
    let mut url = endpoint.clone();
    let mut path = url.path_segments_mut().expect("an HTTP address has a path");
    path.pop_if_empty().extend(model.split('/')).extend(["resolve", revision]).extend(file.split('/'));
    drop(path);
    url
}

/// Whether nobody else can read what is sent to `url`.
pub(super) fn is_private(url: &Url) -> bool {
    url.scheme() == "https"
        || match url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_and_a_file_stay_in_their_places() {
        let endpoint = Url::parse("https://hub.example/mirror/").unwrap();
        for (revision, escaped) in
            [("refs/pr/1", "refs%2Fpr%2F1"), ("a b#c?d%2Fé", "a%20b%23c%3Fd%252F%C3%A9")]
        {
            let expected = format!("https://hub.example/mirror/owner/name/resolve/{escaped}/sub/a%23b");
            assert_eq!(of_file(&endpoint, "owner/name", revision, "sub/a#b").as_str(), expected);
        }
    }

    #[test]
    fn only_https_and_loopback_are_private() {
        let private = |url| is_private(&Url::parse(url).unwrap());
        for url in ["HTTPS://hub.example", "http://LOCALHOST:1", "http://127.0.0.2", "http://[::1]:1"] {
            assert!(private(url), "{url}");
        }
        for host in
            ["hub.example", "localhost.example", "127.0.0.1.example", "localhost@hub.example", "192.0.2.1"]
        {
            assert!(!is_private(&Url::parse(&format!("http://{host}")).unwrap()), "{host}");
        }
    }
}
