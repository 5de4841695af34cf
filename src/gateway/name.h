/* Host names and IP addresses. DNS, SNI, Host and the rules all go through these parsers, so that no name can
 * be read in two ways. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* In lower case, with no final dot. */
typedef struct {
    char text[254];
} HostName;

/* ASCII labels of letters, digits, "-" and "_". Fails with INVALID, also for what a resolver could take for
 * an address, such as "127.1". */
bool host_name_parse(const char *text, size_t size, HostName *name, GError **error);
/* Whether `name` lies below `zone`, at any depth. The zone itself does not. */
bool host_name_is_under(const char *name, const char *zone);

/* IPv4 is held in its IPv4-mapped form, so each address has one form. */
typedef struct {
    uint8_t bytes[16];
} IpAddress;

typedef struct {
    IpAddress first;
    uint8_t prefix; /* of the 128 bits */
} IpRange;

typedef struct {
    char text[52];
} IpText;

/* Both fail with INVALID. A range is one address, or a CIDR with no bits set after its prefix. */
bool ip_address_parse(const char *text, size_t size, IpAddress *address, GError **error);
bool ip_range_parse(const char *text, size_t size, IpRange *range, GError **error);
/* No IPv6 range holds an IPv4 address, not even ::/0. */
bool ip_range_contains(const IpRange *range, const IpAddress *address);
/* `value` is in host order. */
IpAddress ip_address_from_v4(uint32_t value);
/* Whether it is IPv4. `value` may be NULL. */
bool ip_address_to_v4(const IpAddress *address, uint32_t *value);
IpText ip_address_format(const IpAddress *address);
/* With no prefix if it is one address. */
IpText ip_range_format(const IpRange *range);
