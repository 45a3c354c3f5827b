/* Stacks that take turns. Switches make no system call. */
#ifndef SW_SHIM_FIBER_H
#define SW_SHIM_FIBER_H

/* Runs fiber `index` until it yields. At its first turn it starts `body`, which never returns. */
void sw_fiber_resume(int index, void (*body)(void));
void sw_fiber_yield(void);

#endif
