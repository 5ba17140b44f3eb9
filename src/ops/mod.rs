//! What runs beside the stores: threads, maintenance and integrations.
