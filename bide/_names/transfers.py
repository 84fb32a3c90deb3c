from recovery.transfers.flows import send_file as send_file
from recovery.transfers.results import FileDelivery as FileDelivery
