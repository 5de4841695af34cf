#include "core/prime.h"

#include "core/agent.h"

#include <string.h>

#define HOSTNAME_ID_DIGITS 12

static bool exchange(AgentCall *call, const Ctx *ctx, uint8_t type, CodecFunc *func, const void *message,
                     GError **error)
{
    if (!agent_call_send(call, ctx, type, func, message, error) ||
        !agent_call_expect(call, ctx, GUEST_OK, NULL, NULL, error))
        return false;
    agent_call_finish(call);
    return true;
}

bool prime_identity(Machine *machine, const Ctx *ctx, const Template *template, const Uuid *sandbox,
                    StringList env, GError **error)
{
    g_autoptr(AgentCall) call = agent_call_open_machine(machine, ctx, error);
    if (!call)
        return false;
    g_autofree char *hostname =
        g_strndup(id_format_compact(sandbox ? sandbox : machine_id(machine)).text, HOSTNAME_ID_DIGITS);
    GuestStart start = {
        .flags = GUEST_START_RESTORED | GUEST_START_IDENTITY,
        .wall_us = clock_wall_us(),
        .hostname = hostname,
        .user = template->user,
        .env = env,
    };
    Uuid guest_machine_id = uuid_random(), boot_id = uuid_random();
    memcpy(start.machine_id, guest_machine_id.bytes, sizeof start.machine_id);
    memcpy(start.boot_id, boot_id.bytes, sizeof start.boot_id);
    crypto_random(start.seed, sizeof start.seed);
    return exchange(call, ctx, GUEST_START, guest_start_codec, &start, error);
}

bool prime_run(Machine *machine, const Ctx *ctx, const char *const *argv, GError **error)
{
    g_autoptr(AgentCall) call = agent_call_open_machine(machine, ctx, error);
    g_autoptr(GString) storage = g_string_new(NULL);
    GuestSpawn spawn = { .flags = GUEST_SPAWN_ONCE, .argv = string_list_pack(storage, argv) };
    crypto_random(&spawn.id, sizeof spawn.id);
    if (!call || !agent_call_send(call, ctx, GUEST_SPAWN, guest_spawn_codec, &spawn, error))
        return false;

    Ctx bounded = ctx_with_timeout(ctx, AGENT_REPLY_TIMEOUT_MS);
    for (Frame frame = { 0 }; frame.type != GUEST_EXITED;) {
        g_autoptr(GError) failure = NULL;
        if (!agent_call_receive(call, &bounded, &frame, &failure))
            return error_is(failure, BERTH_ERROR_NOT_FOUND) || fail_with(error, failure);
    }
    agent_call_finish(call);
    return true;
}

bool prime_sync(Machine *machine, const Ctx *ctx, GError **error)
{
    g_autoptr(AgentCall) call = agent_call_open_machine(machine, ctx, error);
    return call && exchange(call, ctx, GUEST_SYNC, NULL, NULL, error);
}
