/* Checks upstream servers against the roots that trust_pack() gathered. */
#pragma once

#include "http/tls.h"

/* A client's configuration that trusts those roots alone. The descriptor must outlive it. */
TlsConfig *trust_config_new(int trust_fd, GError **error);
