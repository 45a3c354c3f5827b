sw_add_layer(check sw_nn sw_engine ${CMAKE_DL_LIBS})
sw_offer(check check.h first_trial.h)
