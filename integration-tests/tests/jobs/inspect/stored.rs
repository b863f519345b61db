//! Job directories that earlier releases wrote. They are never regenerated.

use serde_json::json;
use undying_integration_tests::root;

use super::{VIEWS, inspect, json_of, list};

/// Two ranks of `checkpoints.c`, recorded, and stopped after two lines.
#[test]
fn a_job_of_version_1_opens_whole() {
    let job_dir = root().join("integration-tests/stored/version-1");
    for view in VIEWS {
        assert_eq!(inspect(&job_dir, &[view]).succeed().stderr, "", "{view}");
    }
    let summary = json_of(inspect(&job_dir, &[]));
    assert_eq!((&summary["hosts"], &summary["checkpoints"]), (&json!(["node"]), &json!(4)));
    assert_eq!(list(&summary["committed_lines"]).len(), 2);
    assert_eq!(summary["traffic"]["point_to_point"]["messages"], 71);
    assert_eq!(list(&json_of(inspect(&job_dir, &["messages"]))["messages"]).len(), 143);
}
