//! One list of scenarios, run against each real CLI through the real daemon.
//!
//! The CLIs talk to the scripted model in `model/`, set up as `clis/` says. `run` is the command.

mod acp;
mod answers;
mod approvals;
#[path = "../sandbox/boundaries.rs"]
mod boundaries;
mod cluster;
mod conversation;
mod failures;
mod memory;
mod modes;
mod options;
mod processes;
mod rig;
mod sandbox;
#[path = "../support/mod.rs"]
mod support;
mod task;
mod unattended;
mod users_setup;

/// Makes a module of tests for a CLI: the scenarios for all, and those that only some can play.
macro_rules! conformance {
    ($cli:ident $(, $module:ident::$extra:ident)* $(,)?) => {
        conformance! { @tests $cli,
            conversation::answers_and_reports_usage,
            conversation::streams_text_before_the_turn_ends,
            conversation::reports_a_tool_call,
            conversation::holds_a_message_for_the_next_turn,
            conversation::resumes_with_its_context,
            conversation::stays_warm_with_keep_alive,
            conversation::gets_the_history_if_it_has_forgotten,
            conversation::takes_any_prompt_as_data,
            conversation::receives_an_image,
            conversation::uses_the_chosen_model,
            answers::is_whole_and_without_what_was_withdrawn,
            answers::a_cut_or_filtered_reply_is_no_success,
            failures::each_refusal_has_its_reason,
            approvals::runs_what_is_allowed,
            approvals::hears_why_it_was_denied,
            approvals::keeps_to_the_deny_list_in_full_mode,
            approvals::leaves_the_configuration_unchanged,
            approvals::works_inside_a_worktree,
            approvals::reads_an_attachment_unasked,
            memory::hears_each_interrupted_message_once,
            memory::goes_on_without_an_image_that_was_refused,
            modes::is_held_to_its_mode,
            options::takes_instructions_effort_directories_and_variables,
            options::calls_the_mcp_servers_of_a_task,
            options::runs_its_own_commands_and_still_asks,
            options::keeps_to_a_schema_across_a_change_of_model,
            options::lists_forks_and_adopts_a_session_of_the_users,
            users_setup::a_mentioned_file_does_not_reach_the_model_in_silence,
            processes::interrupt_ends_the_command,
            processes::stop_ends_detached_children,
            sandbox::is_held_by_the_sandbox,
            sandbox::works_in_the_sandbox_unasked,
            sandbox::goes_from_prompt_to_merged_unasked,
            unattended::a_budget_of_tokens_holds_or_is_refused,
            unattended::a_budget_of_dollars_holds_or_is_refused,
            unattended::is_left_for_the_next_agent_when_it_cannot_work,
            unattended::takes_over_in_the_sandbox_with_the_history,
            failures::rejected_key_fails_as_auth,
            failures::throttling_fails_as_rate_limit_and_can_be_resumed
            $(, $module::$extra)*
        }
    };
    (@tests $cli:ident $(, $module:ident::$scenario:ident)*) => {
        mod $cli {$(
            #[test]
            #[ignore = "needs the real CLI: run tests/conformance/run"]
            fn $scenario() {
                crate::$module::$scenario(stringify!($cli));
            }
        )*}
    };
}

conformance!(
    claude,
    cluster::is_steered_approved_and_merged_through_another_node,
    sandbox::shares_a_subscriptions_login_with_the_user,
    sandbox::takes_its_session_into_the_sandbox,
    conversation::steers_a_running_turn,
    conversation::interrupt_keeps_a_steer_that_was_waiting,
    approvals::asks_a_question,
    approvals::a_request_says_where_its_command_runs,
    users_setup::a_rewritten_command_is_asked_once_and_still_meets_the_deny_list,
    memory::keeps_its_session_if_a_new_one_is_refused_too,
    users_setup::keeps_the_users_deny_rules,
    users_setup::reads_the_files_of_a_skill_unasked,
    users_setup::a_plan_is_one_request_in_plain_text,
    answers::a_hook_that_blocks_the_message_is_no_success,
    answers::a_hook_that_ends_the_turn_is_no_success,
    answers::cannot_promise_to_wake_up,
    failures::retries_show_as_activity,
    failures::waiting_out_a_limit_is_no_stall,
    processes::background_work_keeps_the_task_running,
);
conformance!(
    codex,
    sandbox::shares_a_subscriptions_login_with_the_user,
    sandbox::takes_its_session_into_the_sandbox,
    answers::a_hook_that_blocks_the_message_is_no_success,
    approvals::a_request_says_where_its_command_runs,
    memory::keeps_its_session_if_a_new_one_is_refused_too,
    memory::keeps_its_session_through_a_typo_in_its_settings,
    conversation::steers_a_running_turn,
    conversation::interrupt_keeps_a_steer_that_was_waiting,
    failures::retries_show_as_activity,
    failures::waiting_out_a_limit_is_no_stall,
    failures::a_spent_window_says_when_it_resets,
    processes::background_command_ends_with_the_task,
);
conformance!(
    qwen,
    sandbox::takes_its_session_into_the_sandbox,
    acp::changes_its_model_and_effort_and_saves_neither,
    conversation::steers_a_running_turn,
    conversation::interrupt_keeps_a_steer_that_was_waiting,
    users_setup::keeps_the_users_deny_rules,
    answers::a_hook_that_blocks_the_message_is_no_success,
    answers::cannot_promise_to_wake_up,
    failures::silent_retries_end_as_stalled
);
conformance!(
    opencode,
    sandbox::shares_a_subscriptions_login_with_the_user,
    acp::changes_its_model_and_effort_and_saves_neither,
    memory::keeps_its_session_through_a_typo_in_its_settings,
    users_setup::keeps_the_users_deny_rules,
    users_setup::reaches_its_own_server_past_a_proxy,
    failures::silent_retries_end_as_stalled
);
conformance!(
    gemini,
    sandbox::takes_its_session_into_the_sandbox,
    acp::says_what_an_untrusted_folder_costs,
    users_setup::keeps_the_users_deny_rules,
    failures::retries_show_as_activity,
    failures::waiting_out_a_limit_is_no_stall
);
conformance!(
    vibe,
    acp::changes_its_model_and_effort_and_saves_neither,
    approvals::asks_a_question,
    memory::keeps_its_session_through_a_typo_in_its_settings,
    users_setup::keeps_the_users_deny_rules,
    answers::cannot_promise_to_wake_up,
    failures::retries_show_as_activity,
    failures::waiting_out_a_limit_is_no_stall
);
conformance!(
    copilot,
    sandbox::takes_its_session_into_the_sandbox,
    failures::retries_show_as_activity
);
conformance!(goose, users_setup::keeps_the_users_deny_rules);
conformance!(
    kilo,
    users_setup::keeps_the_users_deny_rules,
    users_setup::reaches_its_own_server_past_a_proxy
);
