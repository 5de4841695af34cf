/* The keeper's answers about its gateway (protocol.h). */
#pragma once

#include "keeper/guest.h"

bool egress_configure(Guest *guest, Channel *channel, const Ctx *ctx, GError **error);
/* Returns once there are decisions, or fails when the server hangs up. */
bool egress_await(Guest *guest, Channel *channel, GError **error);
bool egress_collect(Guest *guest, Channel *channel, const Ctx *ctx, GError **error);
/* Drops the decisions of the time when the machine belonged to nobody. */
void egress_forget(Guest *guest);

/* These two move the names that DNS has handed out, in a NAMES frame. */
bool egress_send_names(Guest *guest, Channel *channel, const Ctx *ctx, GError **error);
bool egress_receive_names(Guest *guest, Channel *channel, const Ctx *ctx, GError **error);
