//! The environment variables of `huggingface_hub`, with the same meanings.

use std::path::PathBuf;
use std::time::Duration;

use url::Url;

use crate::base::{Error, Result};
use crate::sources::without_secrets;

/// Not `Debug`, which would print the token.
#[derive(Clone)]
pub(crate) struct Settings {
    /// The Hub's address, by HTTP or HTTPS.
    pub endpoint: Url,
    pub cache: PathBuf,
    pub token: Option<String>,
    pub offline: bool,
    pub proxy: Option<ureq::Proxy>,
    /// How long a connection may stay silent.
    pub timeout: Duration,
    /// The pause before the first retry. Each later one is twice as long.
    pub backoff: Duration,
}

impl Settings {
    pub(crate) fn from_env() -> Result<Self> {
        let settings = Self::from_variables(|name| std::env::var(name).ok(), std::env::home_dir())?;
        Ok(Self { proxy: ureq::Proxy::try_from_env(), ..settings })
    }

    fn from_variables(get: impl Fn(&str) -> Option<String>, home: Option<PathBuf>) -> Result<Self> {
        let text = |name| get(name).and_then(trimmed);
        let path = |name| {
            text(name).map(|value| match (std::path::Path::new(&value).strip_prefix("~"), &home) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => value.into(),
            })
        };
        let hf_home = path("HF_HOME").or_else(|| {
            let caches = path("XDG_CACHE_HOME").or_else(|| Some(home.as_ref()?.join(".cache")))?;
            Some(caches.join("huggingface"))
        });
        let in_hf_home = |name| Some(hf_home.as_ref()?.join(name));
        let saved_token = || {
            let file = path("HF_TOKEN_PATH").or_else(|| in_hf_home("token"))?;
            trimmed(std::fs::read_to_string(file).ok()?)
        };

        let endpoint = text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let Some(endpoint) =
            Url::parse(&endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
        else {
            let expected = "an address that starts with https://";
            return Err(Error::argument("HF_ENDPOINT", expected, without_secrets(&endpoint)));
        };
        let seconds = text("HF_HUB_DOWNLOAD_TIMEOUT").map_or(Ok(30), |value| {
            let seconds = value.parse::<u32>().ok().filter(|&seconds| seconds > 0);
            seconds.ok_or_else(|| Error::argument("HF_HUB_DOWNLOAD_TIMEOUT", "whole seconds above 0", value))
        })?;
        Ok(Self {
            endpoint,
            cache: path("HF_HUB_CACHE").or_else(|| in_hf_home("hub")).ok_or_else(|| {
                Error::not_found("the Hugging Face cache", "there is no home folder; set HF_HOME")
            })?,
            token: text("HF_TOKEN").or_else(saved_token),
            offline: text("HF_HUB_OFFLINE")
                .is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "on" | "yes" | "true")),
            proxy: None,
            timeout: Duration::from_secs(seconds.into()),
            backoff: Duration::from_millis(250),
        })
    }
}

/// A blank value counts as unset.
fn trimmed(value: String) -> Option<String> {
    Some(value.trim_start_matches('\u{FEFF}').trim().to_owned()).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn settings(home: &Path, variables: &[(&str, &str)]) -> Result<Settings> {
        let get = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into());
        Settings::from_variables(get, Some(home.into()))
    }

    #[test]
    fn the_most_specific_variable_places_the_cache() {
        let home = tempfile::tempdir().unwrap();
        let variables = [("HF_HUB_CACHE", "~/a"), ("HF_HOME", "~/b"), ("XDG_CACHE_HOME", "~/c")];
        let caches = ["a", "b/hub", "c/huggingface/hub", ".cache/huggingface/hub"];
        for (skip, cache) in caches.into_iter().enumerate() {
            assert_eq!(settings(home.path(), &variables[skip..]).unwrap().cache, home.path().join(cache));
        }
    }

    #[test]
    fn the_token_variable_wins_over_the_saved_token() {
        let home = tempfile::tempdir().unwrap();
        let token = |value| settings(home.path(), &[("HF_HOME", "~"), ("HF_TOKEN", value)]).unwrap().token;
        assert_eq!(token(""), None);
        std::fs::write(home.path().join("token"), "\u{FEFF}saved\r\n").unwrap();
        assert_eq!(token("").as_deref(), Some("saved"));
        assert_eq!(token("given").as_deref(), Some("given"));
    }

    #[test]
    fn values_are_read_as_python_reads_them() {
        let home = tempfile::tempdir().unwrap();
        let with = |name, value| settings(home.path(), &[(name, value)]);
        assert!(with("HF_HUB_OFFLINE", "True").unwrap().offline);
        assert!(!with("HF_HUB_OFFLINE", "0").unwrap().offline);
        assert_eq!(
            with("HF_ENDPOINT", "HTTPS://hub.example").unwrap().endpoint.as_str(),
            "https://hub.example/"
        );
        for wrong in ["hub.example", "me:secret@hub.example", "ftp://me:secret@hub.example?secret"] {
            let error = with("HF_ENDPOINT", wrong).err().unwrap().to_string();
            assert!(error.contains("hub.example") && !error.contains("secret"), "{error}");
        }
        assert!(with("HF_HUB_DOWNLOAD_TIMEOUT", "soon").is_err());
    }
}
