# Completes the target `firmware` from a chip's description.
foreach(key core core_hz flash_origin flash_bytes ram_origin ram_bytes uart_irq)
  string(JSON ${key} GET "${LW_DESCRIPTION}" ${key})
endforeach()
string(JSON family ERROR_VARIABLE absent GET "${LW_DESCRIPTION}" family)
string(JSON uart_send_irq ERROR_VARIABLE absent GET "${LW_DESCRIPTION}" uart_send_irq)
if(absent)
  set(uart_send_irq ${uart_irq})
endif()
target_compile_definitions(
  firmware PRIVATE LW_CORE_HZ=${core_hz}u LW_UART_IRQ=${uart_irq} LW_UART_SEND_IRQ=${uart_send_irq})
if(core STREQUAL "cortex-m7")
  target_compile_definitions(firmware PRIVATE LW_CORTEX_M7)
endif()

if(family MATCHES "^stm32")
  target_sources(firmware PRIVATE boards/stm32/stm32.c boards/${family}/family.c)
  target_include_directories(firmware PRIVATE boards/${family})
  set(motor_sources boards/stm32/motor.c boards/stm32/halt_guard.c boards/${family}/motor.c)
elseif(family STREQUAL "mps2")
  target_sources(firmware PRIVATE boards/mps2/mps2.c)
else()
  set(motor_sources "") # the board's own file has it all
endif()

if(LW_HEAP_BYTES)
  target_sources(firmware PRIVATE boards/cortex_m/heap.c)
  target_link_options(firmware PRIVATE --specs=nosys.specs)
  set_source_files_properties(boards/cortex_m/heap.c PROPERTIES COMPILE_DEFINITIONS LW_HEAP_BYTES=${LW_HEAP_BYTES}u)
endif()

if(LW_GAUGE)
  target_compile_definitions(
    firmware PRIVATE LW_HEADER="${LW_GAUGE}_controller.h" LW_STATE=${LW_GAUGE}_state_t LW_INIT=${LW_GAUGE}_init
                     LW_STEP=${LW_GAUGE}_step)
  set(ram_bytes 4M) # all that the emulator has
endif()

set(flash_limit ${flash_bytes})
set(ram_limit ${ram_bytes})
if(LW_LINK_OVERSIZE)
  set(flash_limit 384M)
  set(ram_limit 2048M)
endif()
set(script "${CMAKE_CURRENT_BINARY_DIR}/image.ld")
configure_file(boards/cortex_m/image.ld.in "${script}" @ONLY)
set_target_properties(firmware PROPERTIES SUFFIX .elf LINK_DEPENDS "${script}")
target_link_options(firmware PRIVATE -nostartfiles "-T${script}" LINKER:--gc-sections)
add_custom_command(
  TARGET firmware POST_BUILD VERBATIM
  COMMAND "${CMAKE_OBJCOPY}" -O binary "$<TARGET_FILE:firmware>" "${CMAKE_BINARY_DIR}/firmware.bin")
