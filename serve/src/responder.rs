//! Takes the answer to one call from the model's thread back to its handler.

use tokio::sync::oneshot;

use crate::refusal::Refusal;

pub struct Responder<T>(oneshot::Sender<Result<T, Refusal>>);

/// The answer to a call, which is still to come.
pub struct Promise<T>(oneshot::Receiver<Result<T, Refusal>>);

pub fn promise<T>() -> (Responder<T>, Promise<T>) {
    let (sender, receiver) = oneshot::channel();
    (Responder(sender), Promise(receiver))
}

impl<T> Responder<T> {
    /// Answers the call. Nobody hears it if the client has hung up.
    pub fn respond(self, answer: Result<T, Refusal>) {
        let _ = self.0.send(answer);
    }

    pub fn refuse(self, refusal: impl Into<Refusal>) {
        self.respond(Err(refusal.into()));
    }

    /// Whether the client still waits for the answer.
    pub fn is_awaited(&self) -> bool {
        !self.0.is_closed()
    }
}

impl<T> Promise<T> {
    /// Waits for the answer. A call that the model's thread has dropped is refused.
    pub async fn answer(&mut self) -> Result<T, Refusal> {
        (&mut self.0).await.unwrap_or_else(|_| Err(Refusal::stopping()))
    }
}

/// Takes the value out of a result, or else refuses the call with its error and returns.
macro_rules! or_refuse {
    ($responder:ident, $result:expr) => {
        match $result {
            Ok(value) => value,
            Err(error) => return $responder.refuse(error),
        }
    };
}
pub(crate) use or_refuse;
