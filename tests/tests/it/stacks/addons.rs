use serde_json::json;

use super::{outputs, run};
use crate::support::{Sandbox, assert_has};

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("addons/a.yml", "Parameters: {Env: {Type: String}}\nOutputs: {Env: {Value: !Ref Env}}");
    sandbox.write("t.yml", "Outputs: {Plain: {Value: 1}}");
    sandbox
}

#[tokio::test]
async fn addons_that_spell_one_stack_name_cannot_touch_each_other() {
    let sandbox = sandbox();
    run(&sandbox, "stack apply addons --app shop --env prod-eu").await.exited(0);
    for other in [
        "apply addons --app shop --env prod --name eu",
        "apply addons --app shop-prod --env eu",
        "apply t.yml --name shop-prod-eu-addons",
        "destroy --app shop --env prod --name eu",
        "outputs --app shop-prod --env eu",
    ] {
        let refused = run(&sandbox, &format!("stack {other}")).await.exited(2);
        assert_has(refused.stderr, "holds the addons of App shop and Env prod-eu, not ");
    }
    assert_eq!(outputs(&sandbox, "shop-prod-eu-addons").await, json!({"Env": "prod-eu"}));
    run(&sandbox, "stack apply addons --app shop --env prod-eu").await.exited(0);
    run(&sandbox, "stack destroy --app shop --env prod-eu").await.exited(0);
    run(&sandbox, "stack apply addons --app shop --env prod --name eu").await.exited(0);
}

#[tokio::test]
async fn a_workloads_bare_name_is_the_parent_in_one_environment_and_its_destroy_names_the_addons() {
    let sandbox = sandbox();
    let apply = async |flags: &str| run(&sandbox, &format!("stack apply addons --name api {flags}")).await;
    run(&sandbox, "stack apply t.yml --name api").await.exited(0);
    apply("--app shop --env test").await.exited(0);
    for other in ["--app shop --env prod", "--app blog --env test"] {
        assert_has(apply(other).await.exited(2).stderr, "api already owns shop-test-api-addons");
    }
    apply("--app shop --env prod --parent api").await.exited(0);
    apply("--app shop --env test").await.exited(0);
    let progress = run(&sandbox, "stack destroy --name api").await.exited(0).stderr;
    for addons in ["shop-test-api-addons (addons)", "shop-prod-api-addons (addons)"] {
        let lines = progress.lines().filter(|line| line.contains(addons));
        let statuses: Vec<_> = lines.filter_map(|line| line.split_whitespace().nth(1)).collect();
        assert_eq!(statuses, ["DELETE_IN_PROGRESS", "DELETE_COMPLETE"], "{progress}");
    }
}
