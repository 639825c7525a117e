"""Physics and pictures on the device, through MJX's Warp back end."""

import warp

# It would greet the user, and announce each kernel that it loads.
warp.config.log_level = max(warp.config.log_level, warp.LOG_WARNING)
