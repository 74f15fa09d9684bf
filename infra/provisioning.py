"""The second half of `up`: creation of whatever a plan's deployment lacks. Every step can be repeated."""

import logging

from streambn.infra.artifacts import upload_artifacts
from streambn.infra.aws_api import AwsRegion
from streambn.infra.connection import Connection, create_connection, format_endpoint
from streambn.infra.deployment import create_record, store_phase
from streambn.infra.iam import create_node_profile
from streambn.infra.instances import Instance, assign_elastic_address, launch_instance, wait_until_running
from streambn.infra.joining import admit_addresses, admit_keys
from streambn.infra.kafka_secrets import store_kafka_secrets
from streambn.infra.keys import create_keys, publish_public_keys
from streambn.infra.planning import Plan
from streambn.infra.security_groups import SITES_GROUP, allow_group, create_group, set_allowed_cidrs
from streambn.infra.settings import COORDINATOR_NAME
from streambn.infra.user_data import render_user_data

logger = logging.getLogger(__name__)


def apply_plan(aws: AwsRegion, plan: Plan) -> tuple[Connection, list[Instance]]:
    """Return a connection to the coordinator, and the instances, once every one is running."""
    deployment, settings, request = plan.deployment, plan.deployment.settings, plan.request
    if plan.is_new:
        create_record(aws, deployment)
    logger.info("Storing the keys, the network and this build.")
    public_keys = create_keys(aws, deployment)
    store_kafka_secrets(aws, deployment, plan.kafka_secrets)
    if plan.coordinator_key:
        publish_public_keys(aws, deployment, {COORDINATOR_NAME: plan.coordinator_key})
        admit_keys(aws, plan.parent, request.coordinator_key_directory, public_keys)
    artifact_keys = upload_artifacts(aws, deployment, plan.network, plan.wheel)

    logger.info("Creating the roles and security groups.")
    for node in settings.nodes:
        create_node_profile(aws, deployment, node)
    site_group = create_group(aws, deployment, SITES_GROUP)
    existing_instances = {instance.node: instance for instance in plan.instances}

    def launch_node(node: str, group_id: str, endpoint: str | None) -> Instance:
        if node in existing_instances:
            return existing_instances[node]
        logger.info("Launching %s.", node)
        user_data = render_user_data(deployment, node, artifact_keys, endpoint)
        return launch_instance(aws, deployment, node, group_id, user_data)

    if settings.connect:
        site_endpoint = public_endpoint = settings.connect
        coordinators = []
    else:
        group = create_group(aws, deployment, COORDINATOR_NAME)
        allow_group(aws, group, site_group)
        set_allowed_cidrs(aws, group, deployment, request.allowed_cidrs)
        [coordinator] = coordinators = wait_until_running(aws, [launch_node(COORDINATOR_NAME, group["GroupId"], None)])
        # An Elastic IP address also survives a stop, but it would still be billed after the instance has expired.
        public_endpoint = format_endpoint(
            coordinator.public_address
            if deployment.expiry_time
            else assign_elastic_address(aws, deployment, coordinator)
        )
        site_endpoint = format_endpoint(coordinator.private_address)
    sites = wait_until_running(
        aws, [launch_node(site, site_group["GroupId"], site_endpoint) for site in settings.sites]
    )
    if deployment.phase == "creating":
        store_phase(aws, deployment, "launched")
    if plan.parent:
        admit_addresses(aws, deployment, plan.parent, sites)
    return create_connection(aws, deployment, public_endpoint, request.key_root), coordinators + sites
