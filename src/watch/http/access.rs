//! Who may see the page.

use super::page;
use anyhow::{Context, Result, ensure};
use axum::extract::{Query, Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

pub const TOKEN_FILE: &str = "http.token";

#[derive(Clone)]
pub enum Access {
    /// A site in the user's browser can point its own name at 127.0.0.1, but the Host header gives it away.
    LocalNames,
    Token(Arc<str>),
}

impl Access {
    pub fn new(address: IpAddr, wants_token: bool, state: &Path) -> Result<Access> {
        if address.to_canonical().is_loopback() && !wants_token {
            return Ok(Access::LocalNames);
        }
        let path = state.join(TOKEN_FILE);
        let token = stored_token(&path, state).with_context(|| path.display().to_string())?;
        Ok(Access::Token(token.into()))
    }

    pub fn token(&self) -> Option<&str> {
        match self {
            Access::LocalNames => None,
            Access::Token(token) => Some(token),
        }
    }
}

/// It outlives a restart, so that bookmarks and Prometheus keep working.
fn stored_token(path: &Path, folder: &Path) -> Result<String> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let token = format!("{:032x}", rand::random::<u128>());
            // Only its owner can read a temporary file.
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            writeln!(draft, "{token}")?;
            draft.persist(path)?;
            Ok(token)
        }
        read => {
            let token = encoding_rs::UTF_8.decode(&read?).0.trim().to_owned();
            ensure!(
                (16..=256).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_alphanumeric()),
                "a token is 16 to 256 letters and digits; delete the file to get a new one"
            );
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            Ok(token)
        }
    }
}

/// With any port, as an ssh tunnel has its own.
fn is_local_name(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let address = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
        authority.host().eq_ignore_ascii_case("localhost")
            || address.is_ok_and(|address| address.to_canonical().is_loopback())
    })
}

#[derive(serde::Deserialize)]
struct InQuery {
    token: String,
}

/// No cookie: a browser would send it to every other port of the host.
fn shows_token(request: &Request, token: &str) -> bool {
    let authorization = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let in_header = authorization.and_then(|value| value.split_once(' '));
    let in_header = in_header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let in_query = Query::<InQuery>::try_from_uri(request.uri()).ok();
    // Hashes compare in constant time.
    let is_right = |shown: &str| blake3::hash(shown.trim().as_bytes()) == blake3::hash(token.as_bytes());
    in_header.is_some_and(|(_, shown)| is_right(shown))
        || in_query.is_some_and(|query| is_right(&query.token))
}

pub async fn check(State(access): State<Access>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|value| value.to_str().ok());
    match access {
        Access::LocalNames if !host.is_some_and(is_local_name) => {
            let help =
                "this page answers only as localhost; behind a proxy, start the root with --http-token\n";
            (StatusCode::FORBIDDEN, help).into_response()
        }
        Access::Token(token) if !shows_token(&request, &token) => {
            let was_wrong = Query::<InQuery>::try_from_uri(request.uri()).is_ok();
            let form = Html(page::token_form(request.uri().path(), TOKEN_FILE, was_wrong));
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], form).into_response()
        }
        _ => next.run(request).await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_a_token() {
        let state = tempfile::tempdir().unwrap();
        let access = |address: &str| Access::new(address.parse().unwrap(), false, state.path());
        for (address, has_token) in
            [("127.0.0.1", false), ("::1", false), ("0.0.0.0", true), ("::", true), ("192.0.2.1", true)]
        {
            assert_eq!(access(address).unwrap().token().is_some(), has_token, "{address}");
        }
        fs::write(state.path().join(TOKEN_FILE), "\u{feff}0123456789abcdef\r\n").unwrap();
        assert_eq!(access("::").unwrap().token(), Some("0123456789abcdef"));
        fs::write(state.path().join(TOKEN_FILE), "\n").unwrap();
        assert!(access("::").is_err());
    }

    #[test]
    fn a_name_that_only_looks_local_is_not() {
        for host in ["localhost", "LOCALHOST:9000", "127.0.0.1:80", "[::1]:8080"] {
            assert!(is_local_name(host), "{host}");
        }
        for host in ["", "example.org", "localhost.example.org", "127.0.0.1.example.org:80", "0.0.0.0"] {
            assert!(!is_local_name(host), "{host}");
        }
    }
}
