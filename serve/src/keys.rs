//! Who a key belongs to.

use crate::templates::Project;

pub struct Keys(pub String);

impl Keys {
    pub fn identify(&self, key: &str) -> Option<Project> {
        (key == self.0).then_some(Project(0))
    }
}
