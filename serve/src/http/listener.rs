//! Accepts connections, and serves a router on them.

use std::io;
use std::net::SocketAddr;

use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::runtime::Runtime;

/// A listening socket, and the threads that serve it.
pub struct Listener {
    runtime: Runtime,
    socket: std::net::TcpListener,
}

/// Serves until it is dropped.
pub struct Serving(#[allow(dead_code)] Runtime);

impl Listener {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = std::net::TcpListener::bind(address)?;
        socket.set_nonblocking(true)?;
        let workers =
            std::thread::available_parallelism().map_or(1, |it| (it.get() - 1).clamp(1, 8));
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(workers)
            .enable_all()
            .build()?;
        Ok(Self { runtime, socket })
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!("http://{}", self.socket.local_addr()?))
    }

    pub fn serve(self, router: Router) -> Serving {
        self.runtime.spawn(async move {
            let Ok(socket) = tokio::net::TcpListener::from_std(self.socket) else { return };
            while let Ok((stream, _)) = socket.accept().await {
                let _ = stream.set_nodelay(true);
                let service = TowerToHyperService::new(router.clone());
                tokio::spawn(async move {
                    let _ = Builder::new(TokioExecutor::new())
                        .serve_connection(TokioIo::new(stream), service)
                        .await;
                });
            }
        });
        Serving(self.runtime)
    }
}
