//! Reports: single HTML files that open offline. `page` and `chart` serve every kind of report.

mod assumptions;
mod blind;
mod chart;
mod choice;
mod comparison;
mod page;
mod plan;
mod run;
mod sweep;
mod trace;
mod validation;

pub use blind::blind;
pub use choice::choice;
pub use comparison::comparison;
pub use plan::plan;
pub use run::run;
pub use sweep::sweep;
pub use trace::trace;
pub use validation::validation;
