/* shardwright: data-parallel and fully sharded training. Include this header alone.
 *
 * Conventions
 * - A call that can fail returns an sw_status, and sw_last_error() then says why.
 * - "Collective" calls are made by every rank, in the same order, and fail on all ranks together.
 *   One that is refused for its arguments or with SW_ERR_STATE has not taken part.
 * - A config starts with its own size and grows only at the end. Start from its _INIT macro.
 * - One thread at a time uses a communicator and everything made on it, unless a call says more. */
#ifndef SHARDWRIGHT_SHARDWRIGHT_H
#define SHARDWRIGHT_SHARDWRIGHT_H

#include <shardwright/checkpoint.h>
#include <shardwright/comm.h>
#include <shardwright/device.h>
#include <shardwright/embed.h>
#include <shardwright/gradients.h>
#include <shardwright/launch.h>
#include <shardwright/layout.h>
#include <shardwright/model.h>
#include <shardwright/optim.h>
#include <shardwright/plan.h>
#include <shardwright/recovery.h>
#include <shardwright/summon.h>
#include <shardwright/trace.h>
#include <shardwright/types.h>

#endif
