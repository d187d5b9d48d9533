//! `root --http`: a read-only page, and `/metrics`.

mod access;
mod failures;
mod listener;
mod page;
mod prometheus;
mod renderer;
mod routes;
mod running;

use crate::output::note;
use access::Access;
use anyhow::{Context, Result};
use listener::BoundedListener;
use metrics_exporter_prometheus::PrometheusHandle;
use renderer::Renderer;
use sapwood_root::Root;
use sapwood_transport as net;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

#[derive(clap::Args)]
#[command(next_help_heading = "Watching")]
pub struct HttpArgs {
    /// Serve a read-only page and /metrics here. A bare port means loopback; other addresses need the token
    /// in the state folder's http.token
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    http: Option<SocketAddr>,
    /// Ask for the token on loopback too: on a shared machine, or behind a proxy
    #[arg(long, requires = "http")]
    http_token: bool,
}

#[derive(Debug, thiserror::Error)]
enum AddressError {
    #[error("give a port, or an address and a port, such as 8080 or 0.0.0.0:8080")]
    NoPort,
    #[error(transparent)]
    Invalid(net::AddressError),
}

fn parse_address(text: &str) -> Result<SocketAddr, AddressError> {
    let address = match text.trim().rsplit_once(':').unwrap_or(("", text.trim())) {
        (host, port) if port.parse::<u16>().is_err() || host.contains(':') && !host.ends_with(']') => {
            return Err(AddressError::NoPort);
        }
        ("", port) => &format!("{}:{port}", Ipv4Addr::LOCALHOST),
        _ => text.trim(),
    };
    net::parse_listen(address).map_err(AddressError::Invalid)
}

/// Bound but not yet serving, if a page was asked for.
pub struct Http(Option<(TcpListener, Access, PrometheusHandle)>);

impl HttpArgs {
    /// Called before the root starts, so that a port in use stops it early and no count is missed.
    pub fn prepare(self, state: &std::path::Path) -> Result<Http> {
        let Some(address) = self.http else { return Ok(Http(None)) };
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot serve --http {address}"))?;
        listener.set_nonblocking(true)?;
        let access = Access::new(address.ip(), self.http_token, state)?;
        if access.token().is_some() {
            note(format_args!("the page asks for the token in {}", state.join(access::TOKEN_FILE).display()));
        }
        Ok(Http(Some((listener, access, prometheus::install_counters()?))))
    }
}

impl Http {
    /// Returns the page's address, if there is one.
    pub fn serve(self, root: &Root) -> Result<Option<String>> {
        let Some((listener, access, counters)) = self.0 else { return Ok(None) };
        let bound = listener.local_addr()?;
        let address = net::advertised(bound).into_iter().next().unwrap_or_else(|| bound.to_string());
        let token = access.token().map(str::to_owned);
        let routes = routes::routes(Renderer::start(root.client(), counters, token)?, access);
        // A thread of its own: no number of viewers may hold up the scheduler's.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            BoundedListener::new(tokio::net::TcpListener::from_std(listener)?)
        };
        let serve = move || runtime.block_on(axum::serve(listener, routes).into_future());
        std::thread::Builder::new().name("http".into()).spawn(serve)?;
        Ok(Some(format!("http://{address}/")))
    }
}

#[cfg(test)]
mod tests {
    use super::parse_address;

    #[test]
    fn a_bare_port_means_loopback_and_a_port_is_required() {
        for (text, address) in [
            ("8080", "127.0.0.1:8080"),
            (":8080", "127.0.0.1:8080"),
            ("0.0.0.0:80", "0.0.0.0:80"),
            ("[::1]:80", "[::1]:80"),
        ] {
            assert_eq!(parse_address(text).unwrap().to_string(), address);
        }
        for text in ["", "localhost", "::1", "[::1]", "70000", "http://localhost:80"] {
            assert!(parse_address(text).is_err(), "{text}");
        }
    }
}
