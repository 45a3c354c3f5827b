/* The fortified longjmp refuses to change stacks. */
#undef _FORTIFY_SOURCE

#include "fiber.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "grid.h"

#define STACK_BYTES (128 * 1024)
/* Stacks that all start at one offset in their pages would share cache sets. */
#define STAGGER_BYTES 320

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(saved, stack, size) (void)(saved)
#define __sanitizer_finish_switch_fiber(saved, stack, size) (void)(saved)
#endif

typedef struct fiber {
    jmp_buf place;
    const void *stack;
    size_t stack_bytes;
    void *sanitizer_state;
} fiber;

static fiber fibers[SW_SHIM_MAX_THREADS], scheduler, *running;
static void (*starting)(void);

static void enter(void)
{
    __sanitizer_finish_switch_fiber(NULL, &scheduler.stack, &scheduler.stack_bytes);
    starting();
}

static void start(int index, void (*body)(void))
{
    static ucontext_t context;
    void *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED || getcontext(&context)) sw_shim_fail("no stack for a thread");
    running->stack = context.uc_stack.ss_sp = stack;
    running->stack_bytes = context.uc_stack.ss_size = STACK_BYTES - index % 64 * STAGGER_BYTES;
    starting = body;
    makecontext(&context, enter, 0);
    __sanitizer_start_switch_fiber(&scheduler.sanitizer_state, stack, running->stack_bytes);
    setcontext(&context);
}

void sw_fiber_resume(int index, void (*body)(void))
{
    running = &fibers[index];
    if (_setjmp(scheduler.place)) {
        __sanitizer_finish_switch_fiber(scheduler.sanitizer_state, NULL, NULL);
        return;
    }
    if (!running->stack) start(index, body);
    __sanitizer_start_switch_fiber(&scheduler.sanitizer_state, running->stack,
                                   running->stack_bytes);
    _longjmp(running->place, 1);
}

void sw_fiber_yield(void)
{
    if (_setjmp(running->place)) {
        __sanitizer_finish_switch_fiber(running->sanitizer_state, &scheduler.stack,
                                        &scheduler.stack_bytes);
        return;
    }
    __sanitizer_start_switch_fiber(&running->sanitizer_state, scheduler.stack,
                                   scheduler.stack_bytes);
    _longjmp(scheduler.place, 1);
}
