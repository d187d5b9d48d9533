//! What is served at each path.

use super::access::{self, Access};
use super::page;
use super::renderer::{Renderer, Topic};
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderValue, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::{Router, routing::get};
use sapwood_protocol::JobId;
use sapwood_report::page::pool::{SCRIPT, STYLE};

/// Nothing runs or loads but our own script and style, whatever a name or a log may hold.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

#[derive(serde::Deserialize)]
struct After {
    #[serde(default)]
    after: u32,
}

fn typed(content_type: &'static str, body: impl IntoResponse) -> Response {
    ([(header::CONTENT_TYPE, content_type)], body).into_response()
}

#[derive(Clone)]
struct Site {
    renderer: Renderer,
    access: Access,
}

impl Site {
    /// Its way back holds the token, so it is only for those who have shown that.
    fn error(&self, uri: &Uri, status: StatusCode, message: &str) -> Response {
        (status, Html(page::error(uri.path(), message, self.access.token()))).into_response()
    }

    async fn page(&self, uri: &Uri, topic: Topic) -> Response {
        match self.renderer.ask(topic).await {
            Ok(page) => Html(page).into_response(),
            Err(error) => self.error(uri, error.status(), &error.to_string()),
        }
    }
}

async fn job(
    State(site): State<Site>,
    uri: Uri,
    job: Result<Path<JobId>, PathRejection>,
    after: Result<Query<After>, QueryRejection>,
) -> Response {
    match (job, after) {
        (Ok(Path(job)), Ok(Query(After { after }))) => site.page(&uri, Topic::Job { job, after }).await,
        (Err(_), _) => {
            site.error(&uri, StatusCode::BAD_REQUEST, "a job's page goes by its number, as in job/1")
        }
        (_, Err(_)) => site.error(&uri, StatusCode::BAD_REQUEST, "`after` takes the number of a task"),
    }
}

pub fn routes(renderer: Renderer, access: Access) -> Router {
    let site = Site { renderer, access: access.clone() };
    let overview = async |State(site): State<Site>, uri: Uri| site.page(&uri, Topic::Overview).await;
    let metrics = async |State(site): State<Site>| match site.renderer.ask(Topic::Metrics).await {
        Ok(text) => typed("text/plain; version=0.0.4; charset=utf-8", text),
        Err(error) => (error.status(), error.to_string()).into_response(),
    };
    let unknown = async |State(site): State<Site>, uri: Uri| {
        site.error(&uri, StatusCode::NOT_FOUND, "there is no such page")
    };
    Router::new()
        .route("/", get(overview))
        .route("/job/{job}", get(job))
        .route("/metrics", get(metrics))
        .fallback(unknown)
        .layer(middleware::from_fn_with_state(access, access::check))
        .route("/page.css", get(async || typed("text/css", STYLE)))
        .route("/page.js", get(async || typed("text/javascript", SCRIPT)))
        .layer(middleware::from_fn(add_headers))
        .with_state(site)
}

async fn add_headers(request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
        // The listener gives each connection a fixed time, which must not run out in a later request.
        (header::CONNECTION, "close"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
