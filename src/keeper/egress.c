#include "keeper/egress.h"

#include <string.h>

bool egress_configure(Guest *guest, Channel *channel, const Ctx *ctx, GError **error)
{
    Frame frame;
    GatewayConfig config;
    if (!channel_receive(channel, ctx, &frame, error))
        return false;
    bool done = frame_expect(&frame, KEEPER_CONFIG, gateway_config_codec, &config, error) &&
                gateway_configure(guest->gateway, &config, error);
    explicit_bzero((void *)frame.body.data, frame.body.size);
    return done;
}

bool egress_await(Guest *guest, Channel *channel, GError **error)
{
    Ctx connected = ctx_with_peer(ctx_background(), channel_fd(channel));
    channel_trim(channel);
    return ctx_wait_fd(&connected, gateway_decisions_fd(guest->gateway), POLLIN, error);
}

typedef struct {
    Channel *channel;
    const Ctx *ctx;
} Recipient;

static bool send_decision(void *data, const Decision *decision, GError **error)
{
    const Recipient *to = data;
    return channel_send(to->channel, to->ctx, KEEPER_DECISION, decision_codec, decision, error);
}

bool egress_collect(Guest *guest, Channel *channel, const Ctx *ctx, GError **error)
{
    uint64_t mark;
    if (!gateway_read_decisions(guest->gateway, send_decision, &(Recipient){ channel, ctx }, &mark, error) ||
        !channel_send(channel, ctx, KEEPER_TRAFFIC, keeper_traffic_codec,
                      &(KeeperTraffic){ gateway_quiet_ms(guest->gateway) }, error) ||
        !keeper_expect(channel, ctx, KEEPER_SETTLE, NULL, NULL, error))
        return false;
    gateway_acknowledge(guest->gateway, mark);
    return true;
}

static bool ignore_decision(void *data, const Decision *decision, GError **error)
{
    return true;
}

void egress_forget(Guest *guest)
{
    uint64_t mark;
    if (gateway_read_decisions(guest->gateway, ignore_decision, NULL, &mark, NULL))
        gateway_acknowledge(guest->gateway, mark);
}

bool egress_send_names(Guest *guest, Channel *channel, const Ctx *ctx, GError **error)
{
    g_autoptr(GBytes) names = gateway_save_names(guest->gateway);
    return channel_send_bytes(channel, ctx, KEEPER_NAMES, g_bytes_get_data(names, NULL),
                              g_bytes_get_size(names), error);
}

bool egress_receive_names(Guest *guest, Channel *channel, const Ctx *ctx, GError **error)
{
    Frame frame;
    return keeper_receive(channel, ctx, &frame, error) &&
           frame_expect(&frame, KEEPER_NAMES, NULL, NULL, error) &&
           (frame.body.size == 0 ||
            gateway_load_names(guest->gateway, frame.body.data, frame.body.size, error));
}
