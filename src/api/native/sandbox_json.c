#include "api/native/sandbox_json.h"

#include "api/native/errors.h"
#include "api/native/values.h"

#define FAILURE_CODE "runtime_failure"

static void put(json_t *object, const char *key, json_t *value)
{
    json_object_set_new_nocheck(object, key, value);
}

static json_t *condition_json(const char *type, const SandboxRow *row)
{
    const char *state = sandbox_state_names[row->state];
    g_autofree char *usual_message = g_strdup_printf("the sandbox is %s", state);
    bool failed = row->state == SANDBOX_FAILED;

    json_t *json = json_object();
    put(json, "condition_type", json_string(type));
    put(json, "status", json_string(row->state == SANDBOX_RUNNING ? "true" : "false"));
    put(json, "reason", json_string(failed ? FAILURE_CODE : state));
    put(json, "message", json_lossy_string(failed && row->failure ? row->failure : usual_message));
    return json;
}

static json_t *resources_json(const Resources *resources)
{
    json_t *json = json_object();
    put(json, "vcpu", json_integer(resources->vcpus));
    put(json, "memory_mib", json_integer(resources->memory_mib));
    put(json, "disk_mib", json_integer(resources->disk_mib));
    return json;
}

json_t *sandbox_json(const SandboxRow *row)
{
    json_t *json = json_object();
    put(json, "id", id_json(ID_SANDBOX, &row->id));
    put(json, "name", json_lossy_string(row->name));
    put(json, "state", json_string(sandbox_state_names[row->state]));
    put(json, "failure_code", row->state == SANDBOX_FAILED ? json_string(FAILURE_CODE) : json_null());
    put(json, "conditions",
        json_pack("[o, o]", condition_json("ready", row), condition_json("network_ready", row)));
    put(json, "template", json_lossy_string(row->template_name));
    put(json, "template_digest", json_lossy_string(row->template_digest));
    put(json, "resources", resources_json(&row->resources));
    put(json, "metadata", row->metadata ? json_incref(row->metadata) : json_object());
    put(json, "expires_at", json_null());
    put(json, "idle_timeout", duration_json(row->idle_timeout_ms));
    put(json, "idle_action", json_string(idle_action_names[row->idle_action]));
    put(json, "created_at", time_json(row->created_us));
    put(json, "updated_at", time_json(row->updated_us));
    put(json, "runtime", json_lossy_string(row->runtime));
    put(json, "accelerated", json_boolean(row->accelerated));
    put(json, "node", json_lossy_string(row->node));
    put(json, "recovered_from", json_null());
    return json;
}

static json_t *result_json(const OperationRow *row)
{
    json_t *json = json_object();
    put(json, "type", json_string("sandbox"));
    put(json, "sandbox_id", id_json(ID_SANDBOX, &row->sandbox));
    put(json, "state", json_lossy_string(json_string_value(json_object_get(row->result, "state"))));
    put(json, "action", row->kind == OPERATION_DELETE ? json_string("delete") : json_null());
    put(json, "controller_response", json_null());
    return json;
}

json_t *operation_json(const OperationRow *row)
{
    const char *state = operation_state_names[row->state];
    const GError *failure = row->failure;

    json_t *json = json_object();
    put(json, "id", id_json(ID_OPERATION, &row->id));
    put(json, "kind", json_string(operation_kind_names[row->kind]));
    put(json, "state", json_string(state));
    put(json, "target_type", json_string("sandbox"));
    put(json, "target_id", id_json(ID_SANDBOX, &row->sandbox));
    put(json, "progress_message", json_lossy_string(row->progress ?: state));
    put(json, "terminal_error_code", failure ? json_string(error_wording(failure)->code) : json_null());
    put(json, "terminal_error", json_lossy_string(failure ? failure->message : NULL));
    put(json, "result", row->state == OPERATION_SUCCEEDED ? result_json(row) : json_null());
    put(json, "created_at", time_json(row->created_us));
    put(json, "updated_at", time_json(row->updated_us));
    put(json, "started_at", time_json(row->started_us));
    put(json, "completed_at", time_json(row->completed_us));
    return json;
}

json_t *operation_accepted_json(const OperationRow *row)
{
    json_t *json = json_object();
    put(json, "operation_id", id_json(ID_OPERATION, &row->id));
    put(json, "sandbox_id", id_json(ID_SANDBOX, &row->sandbox));
    if (operation_has_ended(row))
        put(json, "operation", operation_json(row));
    return json;
}
